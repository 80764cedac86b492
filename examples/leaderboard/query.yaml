# A shop's ten best customers, live on the dashboard and in a Delta table, as orders are placed,
# changed and deleted. It needs PostgreSQL with `wal_level = logical`, the database `shop` with the
# tables of shop.sql, POSTGRES_USER and POSTGRES_PASSWORD, and the extra `postgres`.
apiVersion: tailrace.dev/v1alpha1
kind: StreamingQuery
metadata: {name: leaderboard}
spec:
  sources:
    - name: orders
      postgres: {host: localhost, database: shop, table: orders}
      schema: id INT, customer_id INT, amount DECIMAL(10,2), status STRING
      primaryKey: [id]
    - name: customers
      postgres: {host: localhost, database: shop, table: customers}
      schema: id INT, name STRING
      primaryKey: [id]
  sql: |
    SELECT c.name, revenue, c.id
    FROM (
      SELECT customer_id, sum(amount) AS revenue FROM orders
      WHERE status <> 'cancelled' GROUP BY customer_id
    ) JOIN customers c ON c.id = customer_id
    ORDER BY revenue DESC, c.id
    LIMIT 10
  outputMode: changes
  sinks:
    - dashboard: {chart: bar, xAxis: name, yAxis: [revenue]}
    - delta: {path: lake/leaderboard}
  trigger: {processingTime: 1 second}
  checkpoint: {location: checkpoint}
