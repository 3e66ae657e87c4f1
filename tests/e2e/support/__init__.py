"""What the end-to-end tests share: an S3 server, a fault proxy, real mounts and clusters."""

from .bucket import Bucket
from .cluster import Cluster
from .data import (
    GIB,
    KIB,
    MIB,
    STRIPE,
    content,
    digest,
    read_afresh,
    read_tree,
    write_synced,
    write_tree,
)
from .mount import Mount
from .proxy import Proxy, Rule
from .s3_messages import Request, Response, error_response, listing_response
from .waiting import in_background, stays, wait_until

__all__ = [
    "GIB",
    "KIB",
    "MIB",
    "STRIPE",
    "Bucket",
    "Cluster",
    "Mount",
    "Proxy",
    "Request",
    "Response",
    "Rule",
    "content",
    "digest",
    "error_response",
    "in_background",
    "listing_response",
    "read_afresh",
    "read_tree",
    "stays",
    "wait_until",
    "write_synced",
    "write_tree",
]
