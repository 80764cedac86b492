CREATE TABLE customers (id int PRIMARY KEY, name text NOT NULL);
CREATE TABLE orders (
  id serial PRIMARY KEY,
  customer_id int NOT NULL REFERENCES customers ON DELETE CASCADE,
  amount numeric(10, 2) NOT NULL,
  status text NOT NULL DEFAULT 'paid'
);
INSERT INTO customers SELECT n, 'Customer ' || n FROM generate_series(1, 50) n;
INSERT INTO orders (customer_id, amount) SELECT 1 + n % 50, n * 37 % 200 FROM generate_series(1, 1000) n;

-- While the query runs, try:
--   INSERT INTO orders (customer_id, amount) VALUES (7, 5000);
--   UPDATE orders SET status = 'cancelled' WHERE amount = 5000;
--   DELETE FROM customers WHERE id < 25;
