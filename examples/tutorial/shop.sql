-- The shop's tables. orders has no index.
CREATE TABLE orders AS SELECT n AS id, n % 5000 AS customer, n % 97 AS total FROM generate_series(1, 100000) n;
CREATE TABLE stock (item int PRIMARY KEY, amount int);
INSERT INTO stock SELECT n, 1000000 FROM generate_series(1, 1000) n;
CREATE TABLE visits (page int);
ANALYZE;
