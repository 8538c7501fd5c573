"""The ``serve`` command."""

import gc
from argparse import Namespace
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Annotated

from pydantic import Field

from gnnrun.cli.inference_options import InferenceOptions, parse_options
from gnnrun.errors import ConfigError
from gnnrun.ops import DeviceName
from gnnrun.preprocessing.settings import ensure_list
from gnnrun.serve.access import AccessPolicy


@dataclass(frozen=True, kw_only=True)
class ServeOptions(InferenceOptions):
    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65_535)] = 8000
    allowed_hosts: str | list[str] | None = None
    use_held_out: bool = False
    at: str | None = None
    device: DeviceName = "cpu"  # a request is too little work for a GPU


def main(arguments: Namespace) -> None:
    options = parse_options(ServeOptions, arguments.overrides)
    policy = AccessPolicy.from_host(options.host, ensure_list(options.allowed_hosts))
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise ConfigError("serve needs FastAPI and Uvicorn: pip install fastapi uvicorn")
    from gnnrun.serve import web

    with web.bind_socket(options.host, options.port) as listener:
        service = options.load_run().service(
            **options.get_arguments("host", "port", "allowed_hosts")
        )
        app = web.create_app(service.answer, policy, service.request_model, service.response_model)
        gc.collect()
        gc.freeze()  # otherwise a collection would scan all these objects during some requests
        web.run_server(app, listener)
