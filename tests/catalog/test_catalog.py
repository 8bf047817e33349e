"""The data files hold together, and say what the clouds say."""

import pytest

from gpu_autoscale.catalog.accelerators import (
    attached_model,
    mig_geometries,
    model_of_product,
    models,
    vendor_of_resource,
    vendors,
)
from gpu_autoscale.catalog.instances import instance_type, instance_types
from gpu_autoscale.catalog.tables import read_text
from gpu_autoscale.model.quantities import GIB


@pytest.mark.parametrize(
    ("platform", "name", "cpus", "gib", "gpus", "product"),
    [
        ("AWS", "g4dn.12xlarge", 48, 192, 4, "Tesla-T4"),
        ("AWS", "g5.16xlarge", 64, 256, 1, "NVIDIA-A10G"),
        ("AWS", "g6e.xlarge", 4, 32, 1, "NVIDIA-L40S"),
        ("AWS", "p4de.24xlarge", 96, 1152, 8, "NVIDIA-A100-SXM4-80GB"),
        ("AWS", "p6-b200.48xlarge", 192, 2048, 8, "NVIDIA-B200"),
        ("Azure", "Standard_NC24ads_A100_v4", 24, 220, 1, "NVIDIA-A100-80GB-PCIe"),
        ("Azure", "standard_nd96isr_h100_v5", 96, 1900, 8, "NVIDIA-H100-80GB-HBM3"),
        ("GCP", "a2-highgpu-1g", 12, 85, 1, "NVIDIA-A100-SXM4-40GB"),
        ("GCP", "g2-standard-24", 24, 96, 2, "NVIDIA-L4"),
        ("GCP", "g2-custom-24-110592", 24, 108, 2, "NVIDIA-L4"),
    ],
)
def test_instance_types(platform, name, cpus, gib, gpus, product):
    found = instance_type(platform, name)
    assert (found.cpus, found.memory, found.gpus, found.model.product) == (cpus, gib * GIB, gpus, product)


def test_a_custom_n1_type_has_its_size_in_its_name_and_no_gpu_of_its_own():
    found = instance_type("GCP", "custom-6-23040")
    assert (found.cpus, found.memory, found.gpus) == (6, 22.5 * GIB, 0)


def test_a_name_is_known_only_on_its_own_platform():
    assert instance_type("Azure", "g5.xlarge") is None
    assert instance_type("AWS", "custom-6-23040") is None


def test_no_type_is_listed_twice():
    rows = [line for line in read_text("instances.csv").splitlines() if not line.startswith(("#", "platform,"))]
    assert len(rows) == len(instance_types())


def test_every_type_with_accelerators_names_a_model_of_a_known_vendor():
    assert all(bool(each.gpus) == bool(each.model) for each in instance_types().values())
    assert {model.vendor for model in models().values()} <= vendors().keys()


def test_names_lead_back_to_their_own_row():
    for vendor in vendors().values():
        assert vendor_of_resource(vendor.resource) is vendor
    for model in models().values():
        assert not model.product or model_of_product(model.product) is model
        assert all(attached_model(name) is model for name in model.attached_as)


def test_a_product_label_is_recognised_through_its_suffixes():
    assert model_of_product("NVIDIA-H200-MIG-1g.18gb-SHARED") is models()["H200"]
    assert model_of_product("") is None


def test_every_mig_layout_fits_the_gpus_that_use_it():
    for model in (model for model in models().values() if model.mig):
        geometry = mig_geometries()[model.mig]
        assert model.pci_ids
        assert geometry.balanced.keys() <= geometry.profiles.keys()
        for layout in (geometry.balanced, *({profile: n} for profile, n in geometry.profiles.items())):
            assert sum(int(profile[0]) * count for profile, count in layout.items()) <= 7
            gigabytes = sum(int(profile[3:].partition("gb")[0]) * count for profile, count in layout.items())
            assert gigabytes <= model.memory_mib / 1024 * 1.03  # the names are rounded up
