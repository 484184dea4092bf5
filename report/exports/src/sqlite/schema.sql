CREATE TABLE processes (pid INTEGER, parent_pid INTEGER, name TEXT, host TEXT, rank INTEGER);
CREATE TABLE threads (pid INTEGER, tid INTEGER, number INTEGER, name TEXT);
CREATE TABLE names (id INTEGER PRIMARY KEY, name TEXT, category TEXT);
CREATE TABLE tracks (id INTEGER PRIMARY KEY, pid INTEGER, tid INTEGER, kind TEXT, name TEXT);
CREATE TABLE slices (
    id INTEGER PRIMARY KEY, track_id INTEGER REFERENCES tracks, name_id INTEGER REFERENCES names,
    parent_id INTEGER REFERENCES slices, depth INTEGER, start_ns INTEGER, duration_ns INTEGER, self_ns INTEGER
);
CREATE TABLE arguments (slice_id INTEGER REFERENCES slices, key TEXT, value);
CREATE TABLE flow_ends (flow INTEGER, slice_id INTEGER REFERENCES slices, is_start INTEGER);
CREATE TABLE dispatches (
    slice_id INTEGER REFERENCES slices, gpu INTEGER, queue INTEGER, tid INTEGER, grid_size INTEGER,
    workgroup_size INTEGER, lds_bytes INTEGER, scratch_bytes INTEGER, vector_registers INTEGER,
    accumulation_registers INTEGER, scalar_registers INTEGER, wave_size INTEGER, correlation_id INTEGER
);
CREATE TABLE frames (
    id INTEGER PRIMARY KEY, parent_id INTEGER REFERENCES frames, name_id INTEGER REFERENCES names,
    module_id INTEGER REFERENCES names, address INTEGER, file_id INTEGER REFERENCES names, line INTEGER
);
CREATE TABLE samples (
    pid INTEGER, tid INTEGER, time_ns INTEGER, weight_ns INTEGER, frame_id INTEGER REFERENCES frames,
    is_inferred INTEGER
);
CREATE TABLE readings (pid INTEGER, name_id INTEGER REFERENCES names, time_ns INTEGER, value REAL, unit TEXT);
CREATE TABLE totals (
    pid INTEGER, tid INTEGER, name_id INTEGER REFERENCES names, metric TEXT, calls INTEGER, total INTEGER, self INTEGER
);
CREATE TABLE throttled (name_id INTEGER REFERENCES names, time_ns INTEGER);
CREATE TABLE notes (time_ns INTEGER, text TEXT);
CREATE VIEW functions AS
    SELECT name, category, sum(calls) AS calls, sum(total) AS total_ns, sum(self) AS self_ns,
        name_id IN (SELECT name_id FROM throttled) AS throttled
    FROM totals JOIN names ON names.id = name_id WHERE metric IS NULL GROUP BY name_id;
CREATE VIEW kernels AS
    SELECT names.name, pid, start_ns, duration_ns, dispatches.*
    FROM dispatches JOIN slices ON slices.id = slice_id JOIN names ON names.id = name_id
        JOIN tracks ON tracks.id = track_id;
CREATE VIEW flows AS
    SELECT tail.slice_id AS from_slice_id, head.slice_id AS to_slice_id
    FROM flow_ends AS tail JOIN flow_ends AS head USING (flow) WHERE tail.is_start AND NOT head.is_start;
