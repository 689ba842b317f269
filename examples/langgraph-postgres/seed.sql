-- What each run finds: two messages from the customer, and the approval of the refund.
INSERT INTO inbox (thread, body) VALUES
    (:'thread', 'Order 7 arrived broken. Please refund it.'),
    (:'thread', 'When will I have the money?');
INSERT INTO approvals VALUES (:'thread', 7);
