from tests.engine.conftest import database, host, local, postgres, store  # noqa: F401
