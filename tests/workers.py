"""Worker MachineSets in the form that the installer gives them."""

CLUSTER = "prod-x7k2p"
_COMMON = {"apiVersion": "machine.openshift.io/v1beta1", "userDataSecret": {"name": "worker-user-data"}}
ZONES = {"AWS": ("us-east-1a", "us-east-1b"), "Azure": ("1", "2"), "GCP": ("us-central1-a", "us-central1-b")}
ARM = {
    "AWS": {"instanceType": "m6g.xlarge", "ami": {"id": "ami-0a64"}},
    "Azure": {"vmSize": "Standard_D4ps_v5"},
    "GCP": {"machineType": "t2a-standard-4"},
}


def provider_spec(platform, zone):
    if platform == "AWS":
        return {
            "kind": "AWSMachineProviderConfig",
            "instanceType": "m6i.xlarge",
            "ami": {"id": "ami-0aaaabbbbccccdddd"},
            "blockDevices": [{"ebs": {"volumeSize": 120, "volumeType": "gp3", "encrypted": True}}],
            "placement": {"region": "us-east-1", "availabilityZone": zone},
            "subnet": {"filters": [{"name": "tag:Name", "values": [f"private-{zone}"]}]},
        }
    if platform == "Azure":
        return {
            "kind": "AzureMachineProviderSpec",
            "vmSize": "Standard_D4s_v3",
            "acceleratedNetworking": True,
            "image": {"resourceID": f"/resourceGroups/rg/galleries/gallery/images/{CLUSTER}-gen2/versions/latest"},
            "osDisk": {"diskSizeGB": 128, "osType": "Linux"},
            "location": "eastus",
            "zone": zone,
        }
    return {
        "kind": "GCPMachineProviderSpec",
        "machineType": "n2-standard-4",
        "disks": [{"boot": True, "image": "projects/rhcos-cloud/global/images/rhcos", "sizeGb": 128, "type": "pd-ssd"}],
        "onHostMaintenance": "Migrate",
        "restartPolicy": "Always",
        "region": "us-central1",
        "zone": zone,
    }


def worker(platform, zone, name=None, replicas=1, **changes):
    name = name or f"{CLUSTER}-worker-{zone}"
    prefix = "machine.openshift.io/cluster-api"
    labels = {f"{prefix}-cluster": CLUSTER, f"{prefix}-machineset": name}
    machine = {"providerSpec": {"value": _COMMON | provider_spec(platform, zone) | changes}}
    return {
        "apiVersion": "machine.openshift.io/v1beta1",
        "kind": "MachineSet",
        "metadata": {"name": name, "namespace": "openshift-machine-api"},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels | {f"{prefix}-machine-role": "worker"}}, "spec": machine},
        },
    }
