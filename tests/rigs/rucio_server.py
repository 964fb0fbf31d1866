"""Runs in Rucio's own environment: makes the database, then serves HTTPS on the socket that is its standard input.

python -I rucio_server.py CERTIFICATE KEY CA_FILE CALLS_FILE
"""

import json
import os
import ssl
import sys

from gunicorn.app.base import BaseApplication
from rucio.core import replica_sorter
from rucio.db.sqla import models, session, util
from rucio.web.rest.flaskapi.v1.main import application
from sqlalchemy import event

CERTIFICATE, KEY, CA_FILE, CALLS_FILE = sys.argv[1:]
SHORT_NAMES = {"commonName": "CN", "organizationName": "O"}


def front(environ, start_response):
    """Passes on the verified client's subject, as Apache does. Rucio strips a proxy's suffix itself."""
    if certificate := environ["gunicorn.socket"].getpeercert():
        parts = [f"{SHORT_NAMES[kind]}={value}" for ((kind, value),) in certificate["subject"]]
        environ["SSL_CLIENT_S_DN"] = ",".join(reversed(parts))
    # An access log is written after the reply, when the test may already have looked.
    with open(CALLS_FILE, "a") as calls:
        calls.write(json.dumps([environ["REQUEST_METHOD"], environ["PATH_INFO"]]) + "\n")
    return application(environ, start_response)


class Server(BaseApplication):
    def load_config(self):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=CA_FILE)
        context.load_cert_chain(CERTIFICATE, KEY)
        context.verify_mode = ssl.CERT_OPTIONAL
        context.verify_flags |= ssl.VERIFY_ALLOW_PROXY_CERTS
        settings = {"bind": f"fd://{os.dup(0)}", "threads": 4, "timeout": 0, "control_socket_disable": True}
        settings |= {"certfile": CERTIFICATE, "keyfile": KEY, "ssl_context": lambda _config, _default: context}
        for name, value in settings.items():
            self.cfg.set(name, value)

    def load(self):
        return front


def main():
    # The default order needs a GeoIP download. All hosts are equally near, which leaves the order as it is.
    replica_sorter.sort_geoip = lambda replicas, *_, **__: list(replicas)
    engine = session.get_engine()
    event.listen(engine, "connect", lambda connection, _: connection.execute("pragma synchronous=off"))
    with engine.connect() as connection:
        connection.exec_driver_sql("pragma journal_mode=wal")  # Otherwise a streamed listing blocks every login.
    models.register_models(engine)
    util.create_base_vo()
    util.create_root_account()
    engine.dispose()  # SQLite's connections must not cross gunicorn's fork.
    Server().run()


if __name__ == "__main__":
    main()
