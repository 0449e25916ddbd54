\set customer random(0, 4999)
SELECT sum(total) FROM orders WHERE customer = :customer;
