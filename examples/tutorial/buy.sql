-- Everybody wants item 1, and keeps its row locked while the payment goes through.
BEGIN;
UPDATE stock SET amount = amount - 1 WHERE item = 1;
\sleep 10 ms
COMMIT;
