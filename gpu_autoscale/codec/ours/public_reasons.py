"""A reason as the summary holds it."""

from typing import Any

import msgspec

from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.model.summary import PublicReason
from gpu_autoscale.privacy.reasons import EVERYONE, Withheld, disclosed, fields_of, reason_named


def publish_reason(reason: Reason) -> PublicReason:
    public = disclosed(reason, EVERYONE)
    if isinstance(public, Withheld):
        return PublicReason(public.code)
    facts = {name: fact for name, fact in msgspec.structs.asdict(public).items() if fact is not None}
    because = facts.pop("because", None)
    return PublicReason(public.code, facts, publish_reason(because) if because else None)


def read_reason(public: PublicReason) -> Reason:
    kind = reason_named(public.code)
    if kind is Reason or public.facts is None:
        return Withheld(public.code)
    facts: dict[str, Any] = {"because": read_reason(public.because)} if public.because else {}
    try:
        for field in fields_of(kind):
            if field.name in public.facts:
                facts[field.name] = msgspec.convert(public.facts[field.name], field.type)
        return kind(**facts)
    except (TypeError, msgspec.ValidationError):  # a scaler of another version gives this reason other facts
        return Withheld(public.code)
