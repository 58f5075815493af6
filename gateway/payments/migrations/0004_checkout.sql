-- What the lists of Checkout Sessions, products and prices need. The objects themselves are in the log: a session on its
-- intent, and its line items under its own id. Inline products and prices are in no list, and have no row.

CREATE TABLE checkout_sessions (
    id text COLLATE "C" PRIMARY KEY,
    merchant text COLLATE "C" NOT NULL,
    intent text COLLATE "C" NOT NULL,
    status_key text COLLATE "C" NOT NULL,  -- the merchant and the status
    customer text COLLATE "C",
    email_key text COLLATE "C"             -- the merchant and the buyer's address
);
CREATE INDEX checkout_sessions_merchant ON checkout_sessions (merchant, id);
CREATE INDEX checkout_sessions_status ON checkout_sessions (status_key, id);
CREATE INDEX checkout_sessions_customer ON checkout_sessions (customer, id) WHERE customer IS NOT NULL;
CREATE INDEX checkout_sessions_email ON checkout_sessions (email_key, id) WHERE email_key IS NOT NULL;

CREATE TABLE products (
    id text COLLATE "C" PRIMARY KEY,
    merchant text COLLATE "C",  -- null once deleted, which takes it out of the lists
    active boolean NOT NULL,
    shippable boolean,
    type text NOT NULL,
    url text
);
CREATE INDEX products_merchant ON products (merchant, id) WHERE merchant IS NOT NULL;

CREATE TABLE prices (
    id text COLLATE "C" PRIMARY KEY,
    merchant text COLLATE "C" NOT NULL,
    product text COLLATE "C" NOT NULL,
    active boolean NOT NULL,
    currency text NOT NULL,
    lookup_key text COLLATE "C"  -- the merchant and its key
);
CREATE INDEX prices_merchant ON prices (merchant, id);
CREATE INDEX prices_product ON prices (product, id);
CREATE UNIQUE INDEX prices_one_per_lookup_key ON prices (lookup_key) WHERE lookup_key IS NOT NULL;

CREATE TYPE checkout_sessions_row AS (
    id text, merchant text, intent text, status_key text, customer text, email_key text
);
CREATE TYPE products_row AS (id text, merchant text, active boolean, shippable boolean, type text, url text);
CREATE TYPE prices_row AS (id text, merchant text, product text, active boolean, currency text, lookup_key text);

GRANT SELECT, INSERT, UPDATE ON checkout_sessions, products, prices TO :runtime;
