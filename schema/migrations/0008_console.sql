CREATE TABLE postbell.users (
    name       text PRIMARY KEY,
    role       text NOT NULL CHECK (role IN ('viewer', 'operator', 'auditor')),
    password   text NOT NULL,  -- scrypt, with its salt and costs
    created_at timestamptz NOT NULL DEFAULT now(),
    tries      integer NOT NULL DEFAULT 0,  -- since the last sign-in, or since trying_since
    trying_since timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE postbell.sessions (
    hash       text PRIMARY KEY,
    user_name  text NOT NULL REFERENCES postbell.users ON DELETE CASCADE,
    uses_left  integer,  -- set for a link, which is good only for starting sessions
    expires_at timestamptz NOT NULL
);
