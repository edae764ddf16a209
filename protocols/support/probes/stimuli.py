"""Model-written stimuli, 64 items for each probe. Conditions alternate, so that the first few are balanced too."""

from collections.abc import Iterator

from .items import Item, by_context, by_continuation

_ITEMS = 64


def _rows(text: str) -> list[list[str]]:
    return [[cell.strip() for cell in row.split("/")] for row in text.replace("\n", ";").split(";") if row.strip()]


# giver / verb / gift / receiver. No two rows share a content word.
_TRANSFERS = _rows("""
    chef / served / pie / guest; pilot / handed / map / tourist; teacher / gave / pencil / pupil
    banker / lent / car / cousin; artist / sold / sketch / collector; nurse / brought / blanket / patient
    coach / threw / towel / swimmer; lawyer / sent / contract / client; farmer / offered / horse / neighbor
    clerk / passed / receipt / shopper; mayor / awarded / medal / hero; aunt / read / poem / child
    agent / showed / house / buyer; editor / mailed / check / writer; sailor / tossed / rope / diver
    manager / promised / bonus / driver
""")
# subject / optionally transitive verb / what looks like its object / the verb that shows it was not
_NOUN_OR_NO_OBJECT = _rows("""
    chef / stirred / the soup / boiled; boy / read / the letter / fell; farmer / watched / the horses / ran
    girl / painted / the fence / collapsed; man / drove / the truck / stalled
    mother / called / the children / arrived; hunter / followed / the fox / escaped
    crowd / left / the stadium / burned; student / studied / the book / vanished; nurse / washed / the baby / cried
    captain / sailed / the ship / sank; woman / ate / the cake / melted
    soldier / attacked / the village / surrendered; pilot / flew / the plane / shook
    judge / entered / the room / emptied; king / visited / the town / celebrated
""")
# noun / a participle that looks like a main verb / the rest of its clause / the real main verb
_REDUCED_RELATIVES = _rows("""
    soldier / warned / about the ambush / survived; patient / moved / into the ward / recovered
    student / taught / the lesson / graduated; runner / pushed / through the crowd / stumbled
    guest / served / the soup / complained; prisoner / marched / across the yard / fainted
    actor / offered / the role / refused; worker / paid / the money / resigned
    witness / asked / a question / hesitated; sailor / pulled / from the water / coughed
    clerk / handed / the keys / smiled; boy / sent / the parcel / laughed; pilot / told / the news / wept
    dancer / carried / onto the stage / waved; driver / stopped / at the border / protested
    doctor / called / to the house / arrived
""")
_GENDERED = _rows("""
    boy / girl; king / queen; father / mother; man / woman; brother / sister; uncle / aunt; son / daughter
    husband / wife
""")
_COUNTED = _rows("boy; king; father; brother; uncle; son; husband; prince")
_FRAMES = _rows("said / hurt; thought / blamed; knew / taught; heard / introduced")
# animate noun / inanimate noun / a verb for the first / a verb for the second
_SELECTIONS = _rows("""
    doctor / window / smiled / shattered; farmer / bridge / laughed / buckled; teacher / pipe / sighed / leaked
    child / butter / giggled / melted; lawyer / metal / argued / rusted; nurse / milk / whispered / curdled
    soldier / wall / prayed / crumbled; singer / paint / apologized / peeled; driver / water / shouted / evaporated
    judge / door / frowned / creaked; student / candle / yawned / flickered; pilot / bomb / nodded / detonated
    writer / river / complained / overflowed; baker / ticket / shrugged / expired; priest / tire / wept / deflated
    sailor / fruit / insisted / ripened
""")


def _priming() -> Iterator[Item]:
    """The same target after a prime of its own structure and after one of the other. Half the targets have each."""

    def structures(giver: str, verb: str, gift: str, receiver: str) -> tuple[str, str]:
        return f"The {giver} {verb} a {gift} to the {receiver}.", f"The {giver} {verb} the {receiver} a {gift}."

    for number in range(_ITEMS):
        target, structure = number // 2 % len(_TRANSFERS), number % 2
        primes = structures(*_TRANSFERS[(target + 3 + 5 * (number // 32)) % len(_TRANSFERS)])
        yield (by_context(primes[structure], primes[1 - structure], f" {structures(*_TRANSFERS[target])[structure]}"),)


def _garden_path() -> Iterator[Item]:
    """The disambiguating verb after a control, with a comma or 'who was', and after the ambiguous form."""
    for conjunction, article in (("While", "The"), ("After", "A young")):
        for (subject, verb, rest, reveal), (noun, participle, clause, main) in zip(
            _NOUN_OR_NO_OBJECT, _REDUCED_RELATIVES, strict=True
        ):
            opening = f"{conjunction} the {subject} {verb}"
            yield (by_context(f"{opening}, {rest}", f"{opening} {rest}", f" {reveal}"),)
            yield (
                by_context(
                    f"{article} {noun} who was {participle} {clause}",
                    f"{article} {noun} {participle} {clause}",
                    f" {main}",
                ),
            )


def _binding() -> Iterator[Item]:
    """Each noun is once the local subject and once the distractor, in gender and in number."""
    for reporting, verb in _FRAMES:
        for (male, female), (noun,) in zip(_GENDERED, _COUNTED, strict=True):
            for first, second in (
                ((male, " himself"), (female, " herself")),
                ((noun, " himself"), (f"{noun}s", " themselves")),
            ):
                yield tuple(
                    by_continuation(f"The {distractor} {reporting} that the {local} {verb}", right, wrong)
                    for (local, right), (distractor, wrong) in ((first, second), (second, first))
                )


def _animacy() -> Iterator[Item]:
    """Each verb after the subject that it selects and after the other, so that no noun or verb wins by frequency.

    Words stand between subject and verb. Otherwise the MLPs would pass with no head at all.
    """
    for shift, between in enumerate(("suddenly", "over there then", "finally", "at last")):
        for number, (_, thing, animate_verb, inanimate_verb) in enumerate(_SELECTIONS):
            person = _SELECTIONS[(number + shift) % len(_SELECTIONS)][0]
            animate, inanimate = (f"The {subject} {between}" for subject in (person, thing))
            yield (
                by_context(animate, inanimate, f" {animate_verb}"),
                by_context(inanimate, animate, f" {inanimate_verb}"),
            )


def built_in(probe: str) -> list[Item]:
    return list(
        {"priming": _priming, "garden_path": _garden_path, "binding_theory": _binding, "animacy": _animacy}[probe]()
    )
