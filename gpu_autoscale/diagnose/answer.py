"""What `why` says."""

from gpu_autoscale.model.base import Frozen


class Advice(Frozen, frozen=True):
    text: str
    commands: tuple[str, ...] = ()
    needed: bool = True  # someone has to act: waiting is not enough
    ask: str = ""  # where the step is an administrator's: the text for someone who is not one

    def for_a_team(self) -> "Advice":
        return Advice(self.ask, needed=self.needed) if self.ask else self


class Answer(Frozen, frozen=True):
    reason: str  # a stable code
    message: str
    advice: Advice
    evidence: tuple[str, ...] = ()


def wait(text: str, *commands: str) -> Advice:
    return Advice(text, commands, needed=False)


def act(text: str, *commands: str) -> Advice:
    return Advice(text, commands)


def by_admin(text: str, *commands: str) -> Advice:
    """A step that only an administrator can take. The text starts with its verb."""
    return Advice(text, commands, ask=f"Ask an administrator to {text[0].lower()}{text[1:]}")


def either(own: str, admins: str, *commands: str) -> Advice:
    """What the owner of the work can do, or else an administrator."""
    return Advice(f"{own}, or {admins}", commands, ask=f"{own}, or ask an administrator to {admins}")
