import pytest

from gpu_autoscale.privacy.secrets import redacted

SECRET = "Zm9vOmJhcg9x7Qw2Lk8Tn4Rv"


@pytest.mark.parametrize(
    "line",
    [
        "HTTPS_PROXY=http://corp:{}@proxy.example.com:3128",
        "dial redis://:p@ss{}@cache failed",
        "Authorization: Basic {}==",
        '{{"headers":{{"Proxy-Authorization":["Basic {}"]}}}}',
        "authorization=token {}",
        "sent Bearer {}",
        "+ export NGC_API_KEY={}",
        "AWS_SECRET_ACCESS_KEY = {}",
        "DB_PASS={}",
        "password: {}",
        'client_secret="two words {}"',
        r'msg="{{\"accessToken\": \"{}\"}}"',
        '{{"auths":{{"quay.io":{{"auth":"{}"}}}}}}',
        "login --password {} quay.io",
        "GET /blob?sv=1&sig={}",
        "GET /o?X-Amz-Signature={}",
        '{{"name":"HF_TOKEN","value":"{}"}}',
        "- name: NGC_API_KEY\n  value: {}",
        "EnvVar{{Name:LICENSE_TOKEN,Value:{},}}",
        *(f"using {prefix}{{}} now" for prefix in ("nvapi-", "hf_", "ghp_", "sha256~", "sk-", "glpat-")),
        "-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----",
    ],
)
def test_a_credential_is_taken_out(line):
    cleaned = redacted(f"before {line.format(SECRET)}\nafter")
    assert SECRET not in cleaned
    assert cleaned.startswith("before ") and cleaned.endswith("\nafter")


def test_an_aws_key_id_is_taken_out():
    assert redacted("key AKIA" + "A1" * 8 + " was refused") == "key [redacted] was refused"


@pytest.mark.parametrize(
    "line",
    [
        "pulled https://registry.example.com:5000/driver@sha256:0123456789abcdef0123456789abcdef",
        'taint key="nvidia.com/gpu" effect=NoSchedule',
        'secret "pull-secret" not found',
        "Basic validation succeeded; passthrough=false",
        "task-0123456789abcdef0123 ended",
    ],
)
def test_what_explains_a_fault_stays(line):
    assert redacted(line) == line
