"""Logins, the shipped ACL and TLS, on a real Mosquitto."""

import subprocess

import pytest

from agent.config import MqttSettings
from agent.errors import RunError
from agent.operator.session import Session
from tests.support.broker import MOSQUITTO, ROOT, Broker
from tests.support.listener import Listener

pytestmark = pytest.mark.skipif(not MOSQUITTO, reason="needs Mosquitto")

ACL = f"allow_anonymous false\nacl_file {ROOT}/configs/mosquitto.acl\n"
USERS = ("pi-01", "pi-02", "sensor-pump1", "operator")


@pytest.fixture
def login(tmp_path):
    for user in USERS:
        (tmp_path / user).write_text(f"secret-of-{user}\n")
    return lambda user: {"username": user, "password_file": str(tmp_path / user)}


@pytest.fixture
def guarded(tmp_path):
    passwords = tmp_path / "passwords"
    passwords.write_text("".join(f"{user}:secret-of-{user}\n" for user in USERS))
    subprocess.run(["mosquitto_passwd", "-U", passwords], check=True, capture_output=True)
    with Broker(tmp_path / "broker", f"{ACL}password_file {passwords}") as broker:
        yield broker


def test_the_acl_lets_each_role_write_only_its_own_topics(guarded, login):
    writers = {
        "ihomer/pi-01/assets/pump1/frames": "sensor-pump1",
        "ihomer/pi-01/assets/pump2/frames": None,
        "ihomer/pi-01/assets/pump1/labels": "operator",
        "ihomer/pi-01/commands": "operator",
        "ihomer/pi-01/config/set": "operator",
        "ihomer/pi-01/config/state": "pi-01",
        "ihomer/pi-01/commands/result": "pi-01",
        "ihomer/pi-01/assets/pump1/checkpoint": "pi-01",
        "ihomer/pi-01/assets/pump1/trend": "pi-01",
        "ihomer/pi-01/assets/pump1/alarms/abnormal": "pi-01",
        "ihomer/pi-02/assets/pump1/events": "pi-02",
    }
    for user in USERS:
        with Session(MqttSettings(port=guarded.port, **login(user))) as session:
            for topic, writer in writers.items():
                if user == writer:
                    session.publish(topic, "{}")
                else:
                    with pytest.raises(RunError, match="Not authorized"):
                        session.publish(topic, "{}")


def test_a_site_works_under_the_acl_and_no_secret_leaks(guarded, login, make_site, tmp_path):
    as_operator = f"--username operator --password-file {tmp_path}/operator"
    with (
        Listener(guarded, **login("operator")) as operator,
        Listener(guarded, **login("sensor-pump1")) as sensor,
        Listener(guarded, **login("pi-02")) as neighbour,
    ):
        site = make_site(guarded, operator, mqtt=f'username = "pi-01"\npassword_file = "{tmp_path}/pi-01"')
        site.start()
        sensor.publish(site.agent.topic("assets/pump1/frames"), [{"temp": 600, "labels": {"leak": True}}] * 3)
        site.wait("assets/pump1/events", lambda event: event["alarm"] == "limit:temp")
        (tmp_path / "patch.toml").write_text('mqtt.password = "secret-of-pi-01"')
        said = site.run(f"config push {tmp_path}/patch.toml {as_operator}", status=2)
        for line in ("ack pump1", "config show", f"config push {site.agent.config}"):
            said += site.run(f"{line} {as_operator}")
        assert "Not authorized" in site.run("ack pump1", status=1)  # with the agent's own login
        assert "refused the connection" in site.run("ack pump1 --username operator", status=1)
        site.agent.stop()
        site.wait("assets/pump1/checkpoint")
        assert sensor.heard == neighbour.heard == []
    assert "Denied PUBLISH" not in guarded.log
    public = (said + site.agent.log).encode() + b"".join(heard.payload for heard in operator.heard)
    assert b"secret-of" not in public
    assert site.key.encode() not in public


def certificate(folder, name, issuer=None):
    """As mosquitto-tls(7) makes them: the CA has no key usage, and the others no key identifiers."""
    new = f"req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} -keyout {name}.key"
    lines = [f"{new} -x509 -days 2 -extensions v3_ca -out {name}.pem"]
    if issuer:
        (folder / "names").write_text(
            "subjectAltName=IP:127.0.0.1\nauthorityKeyIdentifier=none\nsubjectKeyIdentifier=none"
        )
        signer = f"-CA {issuer}.pem -CAkey {issuer}.key -CAcreateserial -extfile names"
        lines = [f"{new} -out {name}.csr", f"x509 -req -in {name}.csr {signer} -days 2 -out {name}.pem"]
    for line in lines:
        subprocess.run(["openssl", *line.split()], cwd=folder, check=True, capture_output=True)


def test_tls_verifies_the_broker_and_presents_client_certificates(make_site, ihomer, tmp_path):
    for name in ("ca", "other-ca"):
        certificate(tmp_path, name)
    for name in ("server", "pi-01", "operator"):
        certificate(tmp_path, name, issuer="ca")

    def files(name):
        paths = {"ca_file": "ca.pem", "cert_file": f"{name}.pem", "key_file": f"{name}.key"}
        return {key: f"{tmp_path}/{path}" for key, path in paths.items()}

    server = "".join(f"{key.replace('_', '')} {path}\n" for key, path in files("server").items())
    with (
        Broker(
            tmp_path / "broker", f"{server}require_certificate true\nuse_identity_as_username true\n{ACL}"
        ) as broker,
        Listener(broker, **files("operator")) as listener,
    ):
        site = make_site(
            broker, listener, mqtt="\n".join(f'{key} = "{path}"' for key, path in files("pi-01").items())
        )
        operator = f"--cert-file {tmp_path}/operator.pem --key-file {tmp_path}/operator.key"
        site.start().run(f"rebaseline pump1 {operator}")
        for options, message in [
            (f"{operator} --ca-file {tmp_path}/other-ca.pem", "cannot trust the broker"),
            (f"{operator} --tls", "cannot trust the broker"),
            (f"{operator} --ca-file {tmp_path}/ca.pem --host localhost", "Hostname mismatch"),
            (f"--ca-file {tmp_path}/ca.pem", "client certificate"),
            ("", "TLS (--tls)"),
        ]:
            result = ihomer(f"config show --device pi-01 --port {broker.port} {options}")
            assert result.exit_code == 1
            assert message in result.stderr
