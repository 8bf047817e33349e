"""The annotations by which `reclaim` and a Notebook's owner speak."""

import shlex

from gpu_autoscale.model.base import Labels
from gpu_autoscale.model.nodes import DOMAIN

# As a label with the value "true", a namespace's consent. As an annotation with any other value, an exemption.
RECLAIM = f"{DOMAIN}/reclaim"
# The notebook controller copies a Notebook's annotations into its pod template, except those with "notebook" in
# their key. These two must stay out of it: a changed template would restart the pod.
NOTICE_GIVEN = f"{DOMAIN}/notebook-notice-given"
STOP_AFTER = f"{DOMAIN}/notebook-stop-after"
# The controller scales a Notebook to zero while it has this annotation. The dashboard's Start button removes it.
STOPPED = "kubeflow-resource-stopped"
# A notice that no run acted on for this long after it ran out may have been forgotten, and is given again.
NOTICE_LAPSES_AFTER = 86_400


def is_exempt(annotations: Labels) -> bool:
    """Someone who wrote "no" or "False" meant to opt out."""
    return annotations.get(RECLAIM, "true") != "true"


def exempt_command(namespace: str, notebook: str) -> str:
    return shlex.join(["oc", "annotate", f"notebook/{notebook}", f"{RECLAIM}=false", "-n", namespace])
