import gzip

import pytest

from moorage_api.errors import MoorageError
from moorage_api.files import MAX_BYTES
from moorage_shim.translate.queue_file import ConfigMap, queue_file

TEXT = "partitions: []  # naïve\n"


@pytest.mark.parametrize(
    "saved",
    [
        ConfigMap(data={"queues.yaml": TEXT, "log.level": "debug"}),
        ConfigMap(data={"queues.yaml": "", "service.policyGroup": "ours", "ours.yaml": TEXT}),
        ConfigMap(
            data={"queues.yaml": ""}, binary_data={"queues.yaml.gz": gzip.compress(TEXT.encode())}
        ),
        ConfigMap(binary_data={"queues.yaml": TEXT.encode("utf-16")}),
        ConfigMap(binary_data={"queues.yaml": TEXT.encode("cp1252")}),
    ],
)
def test_the_file_may_be_plain_compressed_or_binary(saved):
    assert queue_file(saved) == TEXT


@pytest.mark.parametrize(
    ("packed", "cause"),
    [
        (b"plain", "not gzip"),
        (gzip.compress(TEXT.encode())[:-12], "cut short"),
        (gzip.compress(bytes(MAX_BYTES + 9), 1), "larger than 4 MiB"),
    ],
    ids=["plain", "short", "large"],
)
def test_a_file_that_cannot_be_unpacked_is_refused_with_the_cause(packed, cause):
    with pytest.raises(MoorageError, match=cause):
        queue_file(ConfigMap(binary_data={"queues.yaml.gz": packed}))
