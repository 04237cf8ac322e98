"""`phoenix serve` without its gRPC port, which binds every interface whatever PHOENIX_HOST says.

Runs in Phoenix's own environment. Spans go to its HTTP port instead.
"""

from phoenix.server.grpc_server import GrpcServer
from phoenix.server.main import main


async def stay_closed(self):
    pass


if __name__ == "__main__":
    GrpcServer.__aenter__ = stay_closed
    main()
