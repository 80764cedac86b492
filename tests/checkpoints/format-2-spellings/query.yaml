# Expressions that 0.2.0 wrote in other words, or gave another type, and two that it abridged.
# The checkpoint has read in/1.json. It has not seen in/2.json.
spec:
  sources:
    - {name: t, files: {path: in}, schema: "k STRING, v INT, s STRING"}
  tables:
    - {name: rates, files: {path: rates}, schema: "rate INT, since TIMESTAMP"}
  sql: |
    SELECT concat_ws(' ', k, quotients, recent, long, longer)
    FROM (
      SELECT k,
        sum(CAST(v AS DECIMAL(10, 2)) / CAST(4 AS BIGINT)) AS quotients,
        sum(v * (SELECT max(rate) FROM rates WHERE since < current_timestamp - INTERVAL '1 day'))
          AS recent,
        sum(CASE WHEN k = 'a key that is never there, with a rather long name, number one' THEN 1
          WHEN k = 'a key that is never there, with a rather long name, number two' THEN 2
          WHEN k = 'a key that is never there, with a rather long name, number three' THEN 3
          WHEN k = 'a key that is never there, with a rather long name, number four' THEN 4
          ELSE CAST(s AS INT) END) AS long,
        max(CASE WHEN k = 'a key that is never there, with a rather long name, number one' THEN 1
          WHEN k = 'a key that is never there, with a rather long name, number two' THEN 2
          WHEN k = 'a key that is never there, with a rather long name, number three' THEN 3
          ELSE v + (SELECT count(*) FROM rates WHERE since < now() - INTERVAL '2 days') END) AS longer
      FROM t GROUP BY k, v * 0 + -1.5::int, concat(k, 2L::string), concat(k, 1.5D::string)
    )
  outputMode: complete
  sink: {memory: {}}
  checkpoint: {location: checkpoint}
