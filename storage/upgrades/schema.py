"""The tables of run.db, as the migrations that build them. `PRAGMA user_version` is the format number."""

FORMAT_1 = """
CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);  -- values are JSON

-- AUTOINCREMENT, because videos and open tabs refer to ids, which must never be used again.
CREATE TABLE clips (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    round INTEGER,              -- rounds that the agent had trained; NULL if imported
    steps INTEGER NOT NULL,
    terminated INTEGER NOT NULL,
    digest TEXT NOT NULL,       -- of the arrays: an import recognises a clip by it
    true_rewards BLOB,          -- float64, apart from the arrays, which is all that learning reads
    replay BLOB,                -- npz: seed, lead_actions
    arrays BLOB NOT NULL        -- npz: observations, actions. Last, so other columns read quickly
);
CREATE INDEX clips_by_digest ON clips (digest);

CREATE TABLE queries (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    left_clip INTEGER NOT NULL REFERENCES clips,
    right_clip INTEGER NOT NULL REFERENCES clips,
    round INTEGER,
    wanted INTEGER NOT NULL,             -- labelers to ask; 0 once withdrawn
    answers INTEGER NOT NULL DEFAULT 0,  -- live labels, skips included; kept by the triggers
    forecast REAL,                       -- the model's p_left before it trained on this query
    held_out REAL                        -- the latest model's p_left, had it not seen this query
);
CREATE INDEX open_queries ON queries (answers, id) WHERE answers < wanted;
CREATE INDEX queries_by_left_clip ON queries (left_clip);
CREATE INDEX queries_by_right_clip ON queries (right_clip);

-- Clips that were filmed live, from an environment that does not replay, and are not yet paired.
CREATE TABLE stock (clip INTEGER PRIMARY KEY REFERENCES clips);

-- Whole episodes, imported or demonstrated. A collection is one file's.
CREATE TABLE collections (id INTEGER PRIMARY KEY, digest TEXT NOT NULL UNIQUE, about TEXT NOT NULL);
CREATE TABLE episodes (
    clip INTEGER PRIMARY KEY REFERENCES clips,
    collection INTEGER NOT NULL REFERENCES collections,
    number INTEGER NOT NULL     -- what a label table calls it
);

-- A demonstration's clip over an early agent's. They train the reward, but are nobody's labels.
CREATE TABLE automatic_pairs (better INTEGER NOT NULL REFERENCES clips, worse INTEGER NOT NULL REFERENCES clips);

CREATE TABLE labelers (
    name TEXT PRIMARY KEY,
    owner INTEGER NOT NULL DEFAULT 0,    -- a labeler's link cannot take this name
    excluded INTEGER NOT NULL DEFAULT 0  -- left out of training
);

CREATE TABLE labels (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    query_id INTEGER NOT NULL REFERENCES queries,
    labeler TEXT NOT NULL REFERENCES labelers,
    choice TEXT NOT NULL CHECK (choice IN ('left', 'right', 'tie', 'skip')),
    created_at REAL NOT NULL,
    retracted_at REAL,
    seconds REAL,               -- how long the labeler looked
    receipt TEXT UNIQUE         -- chosen by the sender, so that sending twice stores once
);
CREATE UNIQUE INDEX one_live_label ON labels (query_id, labeler) WHERE retracted_at IS NULL;
CREATE INDEX labels_by_query ON labels (query_id);
CREATE INDEX labels_by_labeler ON labels (labeler, id);

-- One row of running totals, so that polling costs the same at any size.
CREATE TABLE totals (labels INTEGER NOT NULL, skips INTEGER NOT NULL);
INSERT INTO totals VALUES (0, 0);

CREATE TRIGGER label_given AFTER INSERT ON labels WHEN new.retracted_at IS NULL BEGIN
    UPDATE queries SET answers = answers + 1 WHERE id = new.query_id;
    UPDATE totals SET labels = labels + (new.choice != 'skip'), skips = skips + (new.choice = 'skip');
END;
CREATE TRIGGER label_retracted AFTER UPDATE OF retracted_at ON labels
WHEN old.retracted_at IS NULL AND new.retracted_at IS NOT NULL BEGIN
    UPDATE queries SET answers = answers - 1 WHERE id = new.query_id;
    UPDATE totals SET labels = labels - (new.choice != 'skip'), skips = skips - (new.choice = 'skip');
END;
CREATE TRIGGER labels_are_kept BEFORE DELETE ON labels BEGIN
    SELECT RAISE(ABORT, 'a label is never deleted: set retracted_at');
END;

CREATE VIEW preferences AS
SELECT labels.id AS label_id, query_id, left_clip, right_clip, labeler,
       CASE choice WHEN 'left' THEN 1.0 WHEN 'right' THEN 0.0 ELSE 0.5 END AS p_left
FROM labels JOIN queries ON queries.id = query_id
WHERE retracted_at IS NULL AND choice != 'skip';

CREATE TABLE leases (
    query_id INTEGER PRIMARY KEY REFERENCES queries ON DELETE CASCADE,
    labeler TEXT NOT NULL,
    tab TEXT NOT NULL,
    expires_at REAL NOT NULL
);

CREATE TABLE rounds (
    number INTEGER PRIMARY KEY,
    steps INTEGER NOT NULL,     -- in all, at the round's end
    labels INTEGER NOT NULL,    -- that the reward was fitted on
    label_digest TEXT NOT NULL, -- of those labels: tells whether they have changed since
    learned_return REAL,
    true_return REAL,
    showcase INTEGER REFERENCES clips ON DELETE SET NULL,  -- an episode of this agent, to be filmed
    created_at REAL NOT NULL
);

-- Clips that show what the latest reward model likes and dislikes.
CREATE TABLE highlights (
    kind TEXT NOT NULL,
    clip INTEGER NOT NULL REFERENCES clips ON DELETE CASCADE,
    rewards TEXT NOT NULL,      -- JSON, a number a step
    spread TEXT NOT NULL
);

CREATE TABLE heartbeat (
    id INTEGER PRIMARY KEY CHECK (id = 1),
    state TEXT NOT NULL,
    message TEXT NOT NULL,
    steps INTEGER NOT NULL
);
"""

FORMAT_2 = """
-- A correction is a label of whoever made it, which takes the place of the named labeler's answer.
ALTER TABLE labels ADD COLUMN corrects TEXT REFERENCES labelers;
ALTER TABLE labels ADD COLUMN imported INTEGER NOT NULL DEFAULT 0;
-- The labeler's own last word on the pair, whatever others have done with it. Like retracted_at, history.py derives it.
ALTER TABLE labels ADD COLUMN own INTEGER NOT NULL DEFAULT 1;
UPDATE labels SET own = retracted_at IS NULL,
    imported = receipt IS NULL AND (SELECT round IS NULL FROM queries WHERE id = query_id);
DROP INDEX one_live_label;
CREATE UNIQUE INDEX one_live_label ON labels (query_id, coalesce(corrects, labeler)) WHERE retracted_at IS NULL;
CREATE TRIGGER answers_are_kept BEFORE UPDATE OF query_id, labeler, choice, created_at, corrects ON labels BEGIN
    SELECT RAISE(ABORT, 'an answer is never changed: add a label that takes its place');
END;

-- A label retracted or restored, or a labeler left out or put back. The latest decision on each holds.
CREATE TABLE decisions (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    label_id INTEGER REFERENCES labels,
    labeler TEXT REFERENCES labelers,
    keeps INTEGER NOT NULL,
    by TEXT,                    -- NULL: an import, or not recorded
    at REAL NOT NULL,
    CHECK ((label_id IS NULL) != (labeler IS NULL))
);
CREATE INDEX decisions_by_label ON decisions (label_id);
INSERT INTO decisions (label_id, keeps, at)
    SELECT id, 0, max(retracted_at, created_at) FROM labels WHERE retracted_at IS NOT NULL;
INSERT INTO decisions (labeler, keeps, at) SELECT name, 0, 0 FROM labelers WHERE excluded;

-- The one definition of the labels that count. `totals` holds its size, and that of the skips beside it.
CREATE VIEW training_labels AS
SELECT * FROM preferences WHERE labeler NOT IN (SELECT name FROM labelers WHERE excluded);
CREATE VIEW recount AS
SELECT coalesce(sum(choice != 'skip'), 0), coalesce(sum(choice = 'skip'), 0)
FROM labels JOIN labelers ON name = labeler WHERE retracted_at IS NULL AND NOT excluded;
UPDATE totals SET (labels, skips) = (SELECT * FROM recount);

DROP TRIGGER label_given;
DROP TRIGGER label_retracted;
CREATE TRIGGER label_given AFTER INSERT ON labels WHEN new.retracted_at IS NULL BEGIN
    UPDATE queries SET answers = answers + 1 WHERE id = new.query_id;
    UPDATE totals SET labels = labels + (new.choice != 'skip'), skips = skips + (new.choice = 'skip')
    WHERE NOT (SELECT excluded FROM labelers WHERE name = new.labeler);
END;
CREATE TRIGGER label_retracted_or_restored AFTER UPDATE OF retracted_at ON labels
WHEN (old.retracted_at IS NULL) != (new.retracted_at IS NULL) BEGIN
    UPDATE queries SET answers = answers + 2 * (new.retracted_at IS NULL) - 1 WHERE id = new.query_id;
    UPDATE totals SET labels = labels + (2 * (new.retracted_at IS NULL) - 1) * (new.choice != 'skip'),
                      skips = skips + (2 * (new.retracted_at IS NULL) - 1) * (new.choice = 'skip')
    WHERE NOT (SELECT excluded FROM labelers WHERE name = new.labeler);
END;
CREATE TRIGGER labeler_left_out_or_put_back AFTER UPDATE OF excluded ON labelers BEGIN
    UPDATE totals SET (labels, skips) = (SELECT * FROM recount);
END;

ALTER TABLE rounds ADD COLUMN showcase_return REAL;  -- of its episode, by the latest reward model

-- Recorded episodes. A data set's files stay where they are, and storage/catalog.py describes its JSON.
CREATE TABLE datasets (id INTEGER PRIMARY KEY AUTOINCREMENT, content TEXT NOT NULL);
ALTER TABLE clips ADD COLUMN excerpt TEXT;  -- JSON: which part of which recorded episode it is
CREATE TABLE features (
    episode TEXT NOT NULL,
    encoder TEXT NOT NULL,      -- with the most frames that it reads
    camera TEXT NOT NULL,
    arrays BLOB NOT NULL,       -- npz: frames, values
    PRIMARY KEY (episode, encoder, camera)
);
CREATE TABLE ranking (
    key TEXT PRIMARY KEY,
    name TEXT NOT NULL,         -- JSON: a number or text
    task TEXT NOT NULL,
    steps INTEGER NOT NULL,
    score REAL NOT NULL,
    std REAL NOT NULL,
    has_video INTEGER NOT NULL,
    curve BLOB NOT NULL         -- float32
);

-- Steps `start` to `stop` of a clip, which someone has called good or bad. The latest decision on each holds.
CREATE TABLE marks (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    clip INTEGER NOT NULL REFERENCES clips,
    start INTEGER NOT NULL,
    stop INTEGER NOT NULL,
    good INTEGER NOT NULL,
    labeler TEXT NOT NULL REFERENCES labelers,
    created_at REAL NOT NULL,
    receipt TEXT UNIQUE
);
CREATE INDEX marks_by_clip ON marks (clip);
CREATE TRIGGER marks_are_kept BEFORE DELETE ON marks BEGIN
    SELECT RAISE(ABORT, 'a mark is never deleted: add a decision that retracts it');
END;
CREATE TABLE mark_decisions (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    mark_id INTEGER NOT NULL REFERENCES marks,
    keeps INTEGER NOT NULL,
    by TEXT,
    at REAL NOT NULL
);
CREATE INDEX decisions_by_mark ON mark_decisions (mark_id, at);
CREATE VIEW training_marks AS
SELECT id FROM marks WHERE labeler NOT IN (SELECT name FROM labelers WHERE excluded)
AND coalesce((SELECT keeps FROM mark_decisions WHERE mark_id = marks.id ORDER BY at DESC LIMIT 1), 1);

-- storage/steering.py describes both. A curve's columns are JSON.
CREATE TABLE opened (clip INTEGER PRIMARY KEY REFERENCES clips, at REAL NOT NULL);
CREATE TABLE curves (
    clip INTEGER PRIMARY KEY REFERENCES clips,
    before TEXT NOT NULL,
    after TEXT NOT NULL,
    marks TEXT NOT NULL
);

-- In a comparison of two agents, the side that the first one is on.
CREATE TABLE sides (query_id INTEGER PRIMARY KEY REFERENCES queries, first_is_left INTEGER NOT NULL);
"""

FORMAT_3 = """
ALTER TABLE labels ADD COLUMN swapped INTEGER NOT NULL DEFAULT 0;  -- its labeler saw the query's left clip on the right
ALTER TABLE labels ADD COLUMN dated INTEGER NOT NULL DEFAULT 1;    -- 0: created_at is only when it was imported

-- A session's last word was a sentence. It is now one of rlhp/activities.py.
ALTER TABLE heartbeat RENAME COLUMN state TO activity;
ALTER TABLE heartbeat RENAME COLUMN message TO detail;
ALTER TABLE heartbeat ADD COLUMN number INTEGER NOT NULL DEFAULT 0;
UPDATE heartbeat SET detail = '', activity = CASE
    WHEN detail = 'Finished: every pair has been asked.' THEN 'out of pairs'
    WHEN activity = 'finished' THEN 'finished' ELSE 'stopped' END
WHERE activity != 'failed';

UPDATE meta SET value = json_remove(value, '$.news') WHERE key = 'growth';

-- storage/identity.py describes both.
ALTER TABLE labelers ADD COLUMN shown_as TEXT;
CREATE TABLE browsers (
    labeler TEXT NOT NULL REFERENCES labelers,
    digest TEXT NOT NULL,       -- of the browser's secret
    used_at REAL NOT NULL,
    PRIMARY KEY (labeler, digest)
);

-- What each person did to a history in this run, for Undo. NULL: the history had no live label.
CREATE TABLE actions (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    by TEXT NOT NULL,
    was_live INTEGER REFERENCES labels,
    made_live INTEGER REFERENCES labels,
    receipt TEXT NOT NULL UNIQUE,
    undo TEXT CHECK (undo IN ('done', 'refused'))
);
CREATE INDEX actions_to_undo ON actions (by, id) WHERE undo IS NULL;
INSERT INTO actions (by, was_live, made_live, receipt)
    SELECT labeler, (
        SELECT max(id) FROM labels earlier WHERE query_id = labels.query_id AND id < labels.id
        AND coalesce(corrects, labeler) = coalesce(labels.corrects, labels.labeler)
        AND NOT EXISTS (SELECT 1 FROM decisions WHERE label_id = earlier.id AND NOT keeps)
    ), id, coalesce(receipt, hex(randomblob(12)))
    FROM labels WHERE retracted_at IS NULL AND NOT imported ORDER BY id;

-- Every recorded episode that the run has listed, also once its data set has lost it.
CREATE TABLE known_episodes (
    key TEXT PRIMARY KEY,
    name TEXT NOT NULL,         -- JSON: a number or text
    steps INTEGER NOT NULL,
    digest TEXT NOT NULL,       -- of its whole content, if that has been read
    batch INTEGER NOT NULL      -- of the episodes that came together, from 0
);

-- The owner's word on an episode. The latest holds.
CREATE TABLE verdicts (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    episode TEXT NOT NULL,
    choice TEXT NOT NULL CHECK (choice IN ('keep', 'drop', 'undecided')),
    labeler TEXT NOT NULL,
    created_at REAL NOT NULL,
    receipt TEXT UNIQUE
);
CREATE TRIGGER verdicts_are_kept BEFORE DELETE ON verdicts BEGIN
    SELECT RAISE(ABORT, 'a verdict is never deleted: add one that is undecided');
END;

-- A stored ranking keeps its order. Its figures came from folds that leak, so they go.
ALTER TABLE ranking ADD COLUMN compared INTEGER NOT NULL DEFAULT 0;
ALTER TABLE ranking ADD COLUMN worst_chance REAL;
ALTER TABLE ranking ADD COLUMN proposed INTEGER NOT NULL DEFAULT 0;
UPDATE meta SET value = json_remove(value, '$.accuracy', '$.length_accuracy', '$.stability', '$.latest')
WHERE key = 'ranking';

-- Of a clip's arrays, once it has been replayed for other observations. `digest` stays what it was.
ALTER TABLE clips ADD COLUMN new_digest TEXT;
CREATE INDEX clips_by_new_digest ON clips (new_digest) WHERE new_digest IS NOT NULL;

-- Episodes of one agent from several starts, to be shown together.
CREATE TABLE starts (clip INTEGER PRIMARY KEY REFERENCES clips);

-- A study. storage/participants.py and storage/study_pairs.py describe these.
CREATE TABLE study_events (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    participant TEXT NOT NULL REFERENCES labelers,
    event TEXT NOT NULL CHECK (event IN ('consented', 'instructed', 'finished', 'withdrew')),
    detail TEXT NOT NULL,
    at REAL NOT NULL,
    UNIQUE (participant, event)
);
CREATE TABLE responses (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    participant TEXT NOT NULL REFERENCES labelers,
    query_id INTEGER NOT NULL REFERENCES queries,
    use TEXT NOT NULL CHECK (use IN ('pair', 'practice', 'check')),
    choice TEXT NOT NULL,
    expected TEXT,
    swapped INTEGER NOT NULL,
    seconds REAL NOT NULL,
    reason TEXT NOT NULL,
    at REAL NOT NULL,
    UNIQUE (participant, query_id)
);
CREATE INDEX responses_by_query ON responses (use, query_id, participant);
CREATE TABLE holds (
    participant TEXT PRIMARY KEY,
    query_id INTEGER REFERENCES queries ON DELETE CASCADE,
    use TEXT NOT NULL,
    since REAL NOT NULL,
    expires_at REAL NOT NULL
);
CREATE TABLE study_pairs (
    query_id INTEGER PRIMARY KEY REFERENCES queries,
    use TEXT NOT NULL CHECK (use IN ('fixed', 'practice', 'check')),
    answer TEXT,
    explanation TEXT NOT NULL,
    tabled INTEGER NOT NULL     -- it came from study.pairs
);
"""

# Append only: entry n takes a database from format n to format n + 1.
MIGRATIONS = [FORMAT_1, FORMAT_2, FORMAT_3]
APPLICATION_ID = 0x524C4850  # "RLHP"
