import os
import uuid

import pytest
import sqlalchemy as sa


@pytest.fixture(params=["SQLite", pytest.param("PostgreSQL", marks=pytest.mark.headline)])
def database(request, tmp_path):
    """The URL of an empty database."""
    if request.param == "SQLite":
        yield f"sqlite:///{tmp_path / 'live.db'}"
        return
    if "BAYESBAND_TEST_POSTGRES" not in os.environ:
        pytest.skip("BAYESBAND_TEST_POSTGRES names no server; .ci/run starts one")
    server, name = sa.make_url(os.environ["BAYESBAND_TEST_POSTGRES"]), f"test_{uuid.uuid4().hex}"
    engine = sa.create_engine(server, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)
    with engine.connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
        yield server.set(database=name).render_as_string(hide_password=False)
        connection.exec_driver_sql(f"DROP DATABASE {name} WITH (FORCE)")
