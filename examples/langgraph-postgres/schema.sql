CREATE TABLE inbox (id serial PRIMARY KEY, thread text, body text, is_read boolean DEFAULT false);
CREATE TABLE approvals (thread text, order_id integer);
CREATE TABLE refunded (order_id integer PRIMARY KEY);
