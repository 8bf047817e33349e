"""`manifests`: the installation as YAML, for Git."""

import re

import click

from gpu_autoscale.cli import output
from gpu_autoscale.model.errors import UserError

_NAMESPACE = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,61}[a-z0-9])?")


@click.command("manifests")
@click.option("--advisor", is_flag=True, help="Install the advisor, which has no right to change a machine.")
@click.option("--reclaim", is_flag=True, help="Print only the optional CronJob that stops idle Notebooks.")
@click.option("--image", metavar="REF", help="The image to run.  [default: the one built in the cluster]")
@click.option(
    "--gpu-operator-namespace",
    metavar="NAME",
    default="nvidia-gpu-operator",
    show_default=True,
    help='Where it may read MIG and sharing settings; "" if there is no NVIDIA GPU Operator.',
)
@click.option(
    "--no-admission-policies",
    is_flag=True,
    help="Leave out the policies that confine the scaler's account. OpenShift 4.16 and earlier cannot take them.",
)
@click.option(
    "--cluster-api",
    "cluster_api_namespaces",
    metavar="NAMESPACE",
    multiple=True,
    help="Add the rights for Cluster API's MachineDeployments in this namespace. May be repeated.",
)
@click.option(
    "--no-machine-api", is_flag=True, help="Leave out the rights in openshift-machine-api, where there is none."
)
@click.option(
    "--hosted",
    is_flag=True,
    help="For a hosted cluster: reach its NodePools with the kubeconfig in the Secret gpu-autoscale-management.",
)
@click.option(
    "--management",
    metavar="NAMESPACE/NAME",
    help="Print only the account for this HostedCluster, to apply on its management cluster.",
)
@click.option(
    "--node-pool", "node_pools", metavar="NAME", multiple=True, help="A NodePool that it may scale. May be repeated."
)
def command(
    advisor: bool,
    reclaim: bool,
    image: str | None,
    gpu_operator_namespace: str,
    no_admission_policies: bool,
    cluster_api_namespaces: tuple[str, ...],
    no_machine_api: bool,
    hosted: bool,
    management: str | None,
    node_pools: tuple[str, ...],
) -> None:
    """Print the objects that install the scaler or the advisor.

    \b
    gpu-autoscale manifests --advisor | oc apply -f -
    gpu-autoscale manifests --cluster-api openshift-cluster-api | oc apply -f -
    gpu-autoscale manifests --management clusters/ml --node-pool ml-gpus
    """
    from gpu_autoscale.cli.install.manifests import (
        check_image,
        installation,
        management_installation,
        reclaim_installation,
    )

    check_image(image)
    if gpu_operator_namespace:
        _check_namespace(
            "--gpu-operator-namespace",
            gpu_operator_namespace,
            "See status.namespace in `oc get clusterpolicy -o yaml`.",
        )
    for namespace in cluster_api_namespaces:
        _check_namespace("--cluster-api", namespace, "See `oc get machinedeployments -A`.")
    if (management is not None) != bool(node_pools):
        raise click.UsageError("--management and --node-pool go together.")
    about_this_cluster = bool(cluster_api_namespaces) or no_machine_api or hosted

    if reclaim:
        if advisor or no_admission_policies or about_this_cluster or management:
            raise click.UsageError("--reclaim prints the CronJob alone, and always with its admission policy.")
        documents = reclaim_installation(image)
    elif management is not None:
        if about_this_cluster or image:
            raise click.UsageError("--management prints only the management cluster's part. The scaler runs elsewhere.")
        namespace, name, names = _hosted_cluster(management, node_pools)
        documents = management_installation(namespace, name, names, advisor=advisor, policies=not no_admission_policies)
    else:
        documents = installation(
            advisor=advisor,
            image=image,
            gpu_operator_namespace=gpu_operator_namespace,
            policies=not no_admission_policies,
            machine_api=not (no_machine_api or hosted),
            cluster_api_namespaces=cluster_api_namespaces,
            hosted=hosted,
        )
    output.verbatim(output.as_yaml(documents))


def _check_namespace(flag: str, name: str, cure: str) -> None:
    if not _NAMESPACE.fullmatch(name):
        raise UserError(f"{flag} {name!r} is not the name of a namespace.", cure)


def _hosted_cluster(management: str, node_pools: tuple[str, ...]) -> tuple[str, str, list[str]]:
    """Its namespace, its name and its NodePools, which may also be written as a GPUPool does, with the namespace."""
    namespace, _, name = management.partition("/")
    if not (_NAMESPACE.fullmatch(namespace) and _NAME.fullmatch(name)):
        cure = "`oc get hostedclusters -A` on the management cluster shows both."
        raise UserError(f"--management {management!r} is not a HostedCluster's NAMESPACE/NAME.", cure)
    names = [each.removeprefix(f"{namespace}/") for each in node_pools]
    if wrong := [each for each in names if not _NAME.fullmatch(each)]:
        cause = f"--node-pool {wrong[0]!r} is not the name of a NodePool in namespace {namespace}."
        raise UserError(cause, f"See `oc get nodepools -n {namespace}` on the management cluster.")
    return namespace, name, names
