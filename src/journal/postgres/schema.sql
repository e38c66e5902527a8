-- Format 1 of the journal. Times are microseconds since 1970.
--
-- Each request of a replica is one statement, most often a call to a function here, so it is one
-- round trip and one transaction: it needs no session, and a replica that stalls holds no lock. Locks
-- are taken in one order: a replica's own row, then records by id, then keys by key.
--
-- A server caches a function's plans, perhaps from when the tables were empty, so the functions
-- that search them rule out every plan but the index.

DO $$ BEGIN
    -- IF NOT EXISTS would need the right to create schemas even when this one was made for us.
    IF to_regnamespace('onceward') IS NULL THEN CREATE SCHEMA onceward; END IF;
END $$;

-- One row.
CREATE TABLE onceward.journal (
    format integer NOT NULL,
    seal   text    NOT NULL
);

-- One row: how far retention's pass over the records has come, and when it next moves.
CREATE TABLE onceward.retention (
    due     bigint NOT NULL,
    reached bytea  NOT NULL,
    horizon bytea  NOT NULL
);
ALTER TABLE onceward.retention REPLICA IDENTITY FULL;
INSERT INTO onceward.retention VALUES (0, '', '');

CREATE TABLE onceward.replicas (
    replica     bigint PRIMARY KEY,
    alive_until bigint NOT NULL, -- zero once it has closed
    fence       bigint NOT NULL, -- no batch up to this number can commit any more
    saved       bigint NOT NULL, -- the last batch that did
    retention   bigint NOT NULL
) WITH (fillfactor = 20);

CREATE TABLE onceward.records (
    updated      bigint   NOT NULL,
    needed_until bigint,            -- null while it is unresolved
    version      integer  NOT NULL,
    replaced     integer  NOT NULL, -- the version that the last save overwrote, or zero
    -- Hashes, since the texts are an agent's, of any length and with any byte.
    tool         integer,
    agent        integer,
    workflow     integer,
    key          integer,
    caller_key   integer,
    status       smallint NOT NULL,
    sweep        boolean  NOT NULL,
    id           bytea    NOT NULL,
    claimed      bytea    NOT NULL, -- every key that it has taken, end to end
    body         bytea    NOT NULL,
    -- Listings sift this index, which costs writes far less than one index for each filter.
    PRIMARY KEY (id) INCLUDE (status, tool, agent, workflow, key, caller_key)
) WITH (autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_insert_scale_factor = 0.05);
-- Most of a large body is an encrypted answer, which does not compress.
ALTER TABLE onceward.records ALTER body SET STORAGE EXTERNAL;
-- Nearly every entry dies within a second. Ordered by the id's random part, new entries take the
-- place of dead ones, so the index stays small between vacuums.
CREATE INDEX unresolved ON onceward.records (sweep, status, substring(id FROM 9)) INCLUDE (id)
    WHERE needed_until IS NULL;

CREATE TABLE onceward.keys (
    key      bytea PRIMARY KEY,
    holder   bytea NOT NULL, -- a record's id, then its stamp
    replaced bytea           -- the holder before it
);

CREATE FUNCTION onceward.micros(instant timestamptz) RETURNS bigint LANGUAGE sql STABLE
AS $$ SELECT (date_part('epoch', instant) * 1000000)::bigint $$;

-- Extends a replica's lease, and fences its batches up to a number. If one of them is running, this
-- waits for it, so `last_saved` is final. A lease of zero closes the replica for good.
CREATE FUNCTION onceward.renew(
    its_format integer, its_seal text, who bigint, lease bigint, keeps bigint, up_to bigint,
    OUT clock bigint, OUT last_saved bigint, OUT fenced bigint
) LANGUAGE plpgsql SET lock_timeout = '3s' AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM onceward.journal WHERE format = its_format AND seal = its_seal) THEN
        RAISE 'the journal''s format or secret has changed since this replica started';
    END IF;
    IF current_setting('synchronous_commit') <> 'remote_apply' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    clock := onceward.micros(clock_timestamp());
    INSERT INTO onceward.replicas AS r
    VALUES (who, CASE WHEN lease = 0 THEN 0 ELSE clock + lease END, up_to, 0, keeps)
    ON CONFLICT (replica) DO UPDATE SET
        alive_until = CASE WHEN least(r.alive_until, excluded.alive_until) = 0 THEN 0
                           ELSE greatest(r.alive_until, excluded.alive_until) END,
        fence = greatest(r.fence, excluded.fence),
        retention = excluded.retention
    RETURNING r.saved, r.fence INTO last_saved, fenced;
END $$;

-- Saves a whole batch or none of it. If none, `lost` has the positions of the records whose version
-- or claims were not as expected. A second call with the same number only reports on the first.
CREATE FUNCTION onceward.save(
    its_format integer, its_seal text, who bigint, lease bigint, keeps bigint, batch bigint,
    ids bytea[], expected integer[], versions integer[], statuses smallint[], sweeps boolean[],
    updates bigint[], needs bigint[], tools integer[], agents integer[], workflows integer[],
    provider_keys integer[], caller_keys integer[], claims bytea[], bodies bytea[],
    -- An expectation is null for anyone, empty for nobody, or a holder.
    wanted bytea[], holders bytea[], expectations bytea[], claimants integer[],
    OUT clock bigint, OUT last_saved bigint, OUT lost integer[]
) LANGUAGE plpgsql SET lock_timeout = '3s' SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_nestloop = off SET jit = off AS $$
DECLARE
    fenced bigint;
BEGIN
    lost := '{}';
    SELECT * INTO clock, last_saved, fenced
    FROM onceward.renew(its_format, its_seal, who, lease, keeps, batch - 1);
    IF fenced >= batch THEN RETURN; END IF;
    BEGIN
        -- Writing first and comparing afterwards visits each row once, under its lock.
        WITH written AS (
            INSERT INTO onceward.records AS r (
                id, version, status, sweep, updated, needed_until,
                tool, agent, workflow, key, caller_key, claimed, body, replaced)
            SELECT unnest(ids), unnest(versions), unnest(statuses), unnest(sweeps), unnest(updates),
                   unnest(needs), unnest(tools), unnest(agents), unnest(workflows),
                   unnest(provider_keys), unnest(caller_keys), unnest(claims), unnest(bodies), 0
            ON CONFLICT (id) DO UPDATE SET
                (version, status, sweep, updated, needed_until,
                 tool, agent, workflow, key, caller_key, claimed, body, replaced) =
                (excluded.version, excluded.status, excluded.sweep, excluded.updated,
                 excluded.needed_until, excluded.tool, excluded.agent, excluded.workflow,
                 excluded.key, excluded.caller_key, r.claimed || excluded.claimed, excluded.body,
                 r.version)
            RETURNING r.id, r.replaced
        )
        SELECT ARRAY(
            SELECT asked.place
            FROM written JOIN unnest(ids, expected) WITH ORDINALITY asked (id, version, place) USING (id)
            WHERE written.replaced <> asked.version
        ) INTO lost;
        IF cardinality(wanted) > 0 THEN
            WITH taken AS (
                INSERT INTO onceward.keys AS k (key, holder) SELECT unnest(wanted), unnest(holders)
                ON CONFLICT (key) DO UPDATE SET holder = excluded.holder, replaced = k.holder
                RETURNING k.key, k.replaced
            )
            SELECT lost || ARRAY(
                SELECT asked.place
                FROM taken JOIN unnest(wanted, expectations, claimants) asked (key, holder, place) USING (key)
                WHERE taken.replaced IS NOT NULL AND taken.replaced <> asked.holder
            ) INTO lost;
        END IF;
        IF cardinality(lost) > 0 THEN RAISE SQLSTATE 'OW001'; END IF;
        last_saved := batch;
    EXCEPTION WHEN SQLSTATE 'OW001' THEN
        -- The block's writes are undone, and its variables are kept.
    END;
    UPDATE onceward.replicas SET fence = batch, saved = last_saved WHERE replica = who;
END $$;

-- In one snapshot: the holders of keys (k), their records and those with the given ids (r), and
-- those of the replicas whose leases had not run out by `judged` (a).
CREATE FUNCTION onceward.read(wanted bytea[], ids bytea[], whose bigint[], judged bigint)
RETURNS TABLE (kind "char", name bytea, value bytea) LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET jit = off AS $$
BEGIN
    RETURN QUERY
    WITH held AS (SELECT key, holder FROM onceward.keys WHERE key = ANY (wanted))
    SELECT 'k'::"char", key, holder FROM held
    UNION ALL
    SELECT 'r', id, body FROM onceward.records
    WHERE id = ANY (ids || ARRAY(SELECT substring(holder FOR 12) FROM held))
    UNION ALL
    SELECT 'a', int8send(replica), '' FROM onceward.replicas
    WHERE replica = ANY (whose) AND alive_until >= least(judged, onceward.micros(now()));
END $$;

CREATE FUNCTION onceward.tally(its_status smallint, OUT total bigint, OUT oldest bigint)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
BEGIN
    SELECT count(*), min(('x' || encode(substring(id FOR 8), 'hex'))::bit(64)::bigint)
    INTO total, oldest FROM onceward.records
    WHERE needed_until IS NULL AND sweep = ANY ('{f,t}') AND status = its_status;
END $$;

-- Does one slice of retention and returns whether the next is due at once, or null if another replica
-- is doing one or just has. It walks the ids that are old enough, so that writes pay for no index.
CREATE FUNCTION onceward.prune(its_clock bigint, keeps bigint, slice integer) RETURNS boolean
LANGUAGE plpgsql SET lock_timeout = '3s' SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    a_second constant bigint := 1000000;
    clock constant bigint := onceward.micros(now());
    judged constant bigint := least(clock, its_clock);
    pass onceward.retention;
    seen bytea[];
    gone bytea[];
    freed bytea[];
    more boolean;
BEGIN
    -- A time far ahead was set before the clock was put back.
    SELECT * INTO pass FROM onceward.retention
    WHERE due NOT BETWEEN clock AND clock + 60 * a_second FOR UPDATE SKIP LOCKED;
    IF NOT FOUND THEN RETURN NULL; END IF;
    -- Where replicas disagree, nothing goes that one of them would keep.
    SELECT greatest(keeps, max(retention)) INTO keeps FROM onceward.replicas
    WHERE alive_until > clock - 3600 * a_second;
    IF pass.reached = '' THEN pass.horizon := int8send(greatest(judged - keeps, 0)); END IF;

    seen := ARRAY(SELECT id FROM onceward.records
                  WHERE id > pass.reached AND id < pass.horizon ORDER BY id LIMIT slice);
    WITH dropped AS (
        DELETE FROM onceward.records WHERE id = ANY (ARRAY(
            SELECT id FROM onceward.records
            WHERE id = ANY (seen) AND needed_until < judged AND updated < judged - keeps
            FOR UPDATE SKIP LOCKED))
        RETURNING id, claimed
    )
    SELECT ARRAY(SELECT id FROM dropped),
           ARRAY(SELECT substring(claimed FROM place FOR 16)
                 FROM dropped, generate_series(1, length(claimed), 16) place)
    INTO gone, freed;
    -- IS TRUE keeps this a filter on the scan of the index, which goes in the order of the keys.
    DELETE FROM onceward.keys
    WHERE key = ANY (freed) AND (substring(holder FOR 12) IN (SELECT unnest(gone))) IS TRUE;
    DELETE FROM onceward.replicas WHERE replica = ANY (ARRAY(
        SELECT replica FROM onceward.replicas WHERE alive_until < clock - 86400 * a_second
        FOR UPDATE SKIP LOCKED));

    more := cardinality(seen) = slice AND cardinality(gone) >= slice / 10;
    UPDATE onceward.retention SET
        due = CASE WHEN more THEN 0 ELSE clock + a_second / 2 END,
        reached = coalesce(seen[slice], ''),
        horizon = pass.horizon;
    RETURN more;
END $$;
