"""A database role for auditors: it reads the `audit` views and nothing else."""

import secrets

from psycopg import errors
from psycopg.sql import SQL, Identifier, Literal

from ...schema.errors import PostbellError
from ...store.database import Database

_CREATE = SQL(
    "CREATE ROLE {role} LOGIN PASSWORD {password};"
    "ALTER ROLE {role} SET default_transaction_read_only = on;"
    "ALTER ROLE {role} SET search_path = audit;"
    # Over a year's partitions, compiling a plan or starting workers costs more than a lookup does.
    "ALTER ROLE {role} SET jit = off;"
    "ALTER ROLE {role} SET parallel_setup_cost = 100000"
)
_GRANT = SQL(
    "GRANT USAGE ON SCHEMA audit TO {role};"
    "GRANT SELECT ON ALL TABLES IN SCHEMA audit TO {role};"
    "ALTER DEFAULT PRIVILEGES IN SCHEMA audit GRANT SELECT ON TABLES TO {role}"
)


async def grant_auditor(database: Database, name: str) -> str | None:
    """Returns the password, if the role had to be made."""
    if not 0 < len(name.encode()) < 64 or name.lower() == "public":
        raise PostbellError("A role's name has 1 to 63 bytes, and is not `public`.")
    password = None
    async with database.transaction() as transaction:
        connection = transaction.connection
        if not await transaction.rows("SELECT FROM pg_roles WHERE rolname = %(name)s", name=name):
            password = secrets.token_hex(24)
            # Hashed here, so that it is not in the server's log of statements.
            verifier = connection.pgconn.encrypt_password(password.encode(), name.encode(), b"scram-sha-256")
            try:
                await connection.execute(
                    _CREATE.format(role=Identifier(name), password=Literal(verifier.decode()))
                )
            except (errors.InsufficientPrivilege, errors.ReservedName):
                raise PostbellError(
                    f"Postbell may not create the role {name}. Have it made, and run this again."
                ) from None
        await connection.execute(_GRANT.format(role=Identifier(name)))
    return password
