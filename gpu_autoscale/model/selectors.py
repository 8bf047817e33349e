"""Label selectors."""

from gpu_autoscale.model.base import Frozen, Labels


class Requirement(Frozen, frozen=True):
    key: str
    operator: str  # In, NotIn, Exists, DoesNotExist, Gt or Lt
    values: tuple[str, ...] = ()

    def matches(self, labels: Labels) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        try:
            difference = int(value or "") - int(self.values[0])
        except (ValueError, IndexError):
            return False
        return difference > 0 if self.operator == "Gt" else self.operator == "Lt" and difference < 0


Selector = tuple[Requirement, ...]  # empty selects everything; where a field allows None, None selects nothing


def selects(selector: Selector | None, labels: Labels) -> bool:
    return selector is not None and all(requirement.matches(labels) for requirement in selector)
