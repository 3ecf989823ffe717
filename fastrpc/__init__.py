"""The host's side of FastRPC: sessions on the simulator or a device, with named tensors or raw buffers."""

from hvxdsl.fastrpc.buffers import Buffer
from hvxdsl.fastrpc.marshal import Call
from hvxdsl.fastrpc.session import Session, load
from hvxdsl.fastrpc.transport import Outcome, StatusError
from hvxdsl.skel.abi import Scalars

__all__ = ["Buffer", "Call", "Outcome", "Scalars", "Session", "StatusError", "load"]
