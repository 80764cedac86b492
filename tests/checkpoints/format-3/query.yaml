# The checkpoint has read in/1.json with max(v) and in/2.json with the wider max below, so its last
# commit has a state schema of its own. It has not seen in/3.json.
spec:
  sources:
    - name: t
      files: {path: in}
      schema: k STRING, v INT
      dropDuplicates: {columns: [k, v]}
  sql: SELECT concat_ws(' ', k, max(CAST(v AS BIGINT)), avg(v)) FROM t GROUP BY k
  outputMode: complete
  sink: {memory: {}}
  checkpoint: {location: checkpoint}
