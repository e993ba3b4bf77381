from ipaddress import IPv4Address

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keyspace_cron.errors import InvalidInput
from keyspace_cron.targets.addresses import AddressRules


@pytest.mark.parametrize(
    "ip",
    [
        "169.254.169.254",
        "169.254.0.1",
        "fe80::1%eth0",
        "fd00:ec2::254",
        "100.80.80.80",
        "100.96.0.96",
        "100.100.100.200",
        "fd00:100::100:200",
        "::ffff:169.254.169.254",
        "64:ff9b::a9fe:a9fe",
        "64:ff9b:1::a9fe:a9fe",
        "2002:a9fe:a9fe::1",
        "nonsense",
    ],
)
def test_link_local_and_metadata_addresses_are_refused(ip):
    assert ip in AddressRules().refusal(ip)


@pytest.mark.parametrize("ip", ["127.0.0.1", "::1", "10.1.2.3", "fd12::1", "192.0.2.1", "64:ff9b::c000:201"])
def test_other_addresses_are_allowed(ip):
    assert AddressRules().refusal(ip) is None


def test_the_most_specific_network_wins():
    rules = AddressRules(deny=["10.0.0.0/8", " 10.1.2.3 "], allow=["10.1.0.0/16", "169.254.1.1", "0.0.0.0/0"])
    assert "10.0.0.0/8" in rules.refusal("10.2.0.1")
    assert rules.refusal("10.1.0.1") is None
    assert "10.1.2.3/32" in rules.refusal("10.1.2.3")
    assert rules.refusal("169.254.1.1") is None
    assert "link-local" in rules.refusal("169.254.169.254")


def test_a_tie_goes_to_deny_then_to_allow():
    assert AddressRules(deny=["10.0.0.0/8"], allow=["10.0.0.0/8"]).refusal("10.0.0.1")
    assert AddressRules(allow=["169.254.0.0/16"]).refusal("169.254.0.1") is None


def test_denying_loopback_covers_the_unspecified_address():
    rules = AddressRules(deny=["127.0.0.0/8", "::1"])
    assert all(rules.refusal(ip) for ip in ["0.0.0.0", "::", "::ffff:0.0.0.0"])


def test_a_network_may_be_written_in_mapped_form():
    assert AddressRules(deny=["::ffff:10.0.0.0/104"]).refusal("10.9.9.9")


def test_a_bad_network_is_named():
    with pytest.raises(InvalidInput, match=r"allow: '10\.0\.0\.0/33' is not"):
        AddressRules(allow=["10.0.0.0/33"])


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.integers(1, 2**32 - 1).map(IPv4Address), st.integers(0, 32))
def test_no_spelling_of_a_denied_address_gets_through(ip, prefix):
    rules = AddressRules(deny=[f"{ip}/{prefix}"])
    assert all(rules.refusal(f"{form}{ip}") for form in ["", "::ffff:", "64:ff9b::"])
