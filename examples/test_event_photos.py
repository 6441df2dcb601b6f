"""The service's own test. It replays `recordings/`, so it needs no key, network or model."""

import os
from pathlib import Path

import pytest
from event_photos import app
from fastapi.testclient import TestClient

ORL = Path(os.environ.get("ORL", Path(__file__).parents[2] / "shared/data/orl"))
ANN, BOB, STRANGER = 2, 3, 4

pytestmark = pytest.mark.skipif(not ORL.is_dir(), reason="set ORL to the folder of the ORL faces")


def photo(*people, view):
    """ORL's pictures of 92x112, one above the other."""
    pixels = ((ORL / f"s{who}/{view}.pgm").read_bytes()[-92 * 112 :] for who in people)
    return b"P5 92 %d 255\n" % (112 * len(people)) + b"".join(pixels)


def test_a_guest_finds_her_photos_and_is_forgotten(owca_replay):
    client = TestClient(app, base_url="http://testserver/acme/party")

    def photos_of(who):
        return sorted(
            hit["photo"] for hit in client.post("search", content=photo(who, view=9)).json()
        )

    def check_in(who):
        return client.post("check-in", content=photo(who, view=8)).json()["name"]

    assert client.put("photos/both.jpg", content=photo(ANN, BOB, view=1)).json() == {"faces": 2}
    assert client.put("photos/bob.jpg", content=photo(BOB, view=2)).json() == {"faces": 1}
    assert client.put("guests/ann", content=photo(ANN, view=3)).status_code == 204
    assert [photos_of(who) for who in (ANN, BOB)] == [["both.jpg"], ["bob.jpg", "both.jpg"]]
    assert (photos_of(STRANGER), check_in(ANN), check_in(STRANGER)) == ([], "ann", None)
    elsewhere = client.post("http://testserver/zeta/party/search", content=photo(ANN, view=9))
    assert elsewhere.json() == []

    assert client.delete("guests/ann").status_code == 204
    assert client.delete("photos/bob.jpg").status_code == 204
    assert (photos_of(ANN), check_in(ANN), photos_of(BOB)) == ([], None, ["both.jpg"])
    assert client.post("search", content=b"no picture").status_code == 415
    owca_replay.assert_calls(at_most=5)
    owca_replay.assert_within_bound()
