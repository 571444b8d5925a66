/* tx.select, tx.commit and tx.rollback. */
#include "harness/case.h"

static struct channel *transactional(struct channel *ch)
{
    struct channel *tx = channel_open(ch->connection);
    CALL(tx, tx_select, 0);
    return tx;
}

CASE_ON_EVERY_TYPE(transactions, publishes_take_effect_at_the_commit)
{
    struct channel *tx = transactional(ch);
    PUBLISH(tx, .key = q->name, .body = "a");
    PUBLISH(tx, .key = q->name, .body = "b");
    channel_sync(tx);
    expect_contents(ch, q, "");
    CALL(tx, tx_commit, 0);
    expect_contents(ch, q, "a b");
    expect_silence(tx);
}

CASE_ON_EVERY_TYPE(transactions, a_rollback_drops_publishes_and_starts_a_new_transaction)
{
    struct channel *tx = transactional(ch);
    PUBLISH(tx, .key = q->name, .body = "a");
    CALL(tx, tx_rollback, 0);
    PUBLISH(tx, .key = q->name, .body = "b");
    CALL(tx, tx_commit, 0);
    expect_contents(ch, q, "b");
}

CASE_ON_CLASSIC(transactions, closing_the_channel_drops_what_was_not_committed)
{
    struct channel *tx = transactional(ch);
    PUBLISH(tx, .key = q->name, .body = "a");
    CALL(tx, tx_commit, 0);
    PUBLISH(tx, .key = q->name, .body = "b");
    channel_close(tx);
    expect_contents(ch, q, "a");
}

CASE_ON_CLASSIC(transactions, selecting_again_keeps_the_open_transaction)
{
    struct channel *tx = transactional(ch);
    PUBLISH(tx, .key = q->name, .body = "a");
    CALL(tx, tx_select, 0);
    CALL(tx, tx_commit, 0);
    expect_contents(ch, q, "a");
}

CASE(transactions, an_empty_transaction_commits_and_rolls_back)
{
    CALL(ch, tx_select, 0);
    CALL(ch, tx_commit, 0);
    CALL(ch, tx_rollback, 0);
    expect_silence(ch);
}

CASE(transactions, a_message_is_routed_when_it_is_published)
{
    struct channel *tx = transactional(ch);
    const struct exchange *x = exchange_create(ch, "fanout");
    const struct queue *early = queue_create_bound(ch, x, "");

    message_publish_keys(tx, x, "a");
    queue_unbind(tx, early, x, "");
    const struct queue *late = queue_create_bound(tx, x, "");
    CALL(tx, tx_commit, 0);
    expect_contents(ch, early, "a");
    expect_contents(ch, late, "");
}

CASE(transactions, a_return_waits_for_the_commit)
{
    CALL(ch, tx_select, 0);
    PUBLISH(ch, .key = text_unique(), .body = "a", .mandatory = true);
    expect_silence(ch);
    SEND(ch, tx_commit, 0);
    CHECK_EQUAL(channel_peek(ch), METHOD_basic_return);
    CHECK_TEXT(expect_return(ch)->body, "a");
    channel_await(ch, METHOD_tx_commit_ok);
}

CASE(transactions, errors_do_not_wait_for_the_commit)
{
    const struct exchange *x = exchange_undeclared();
    CALL(ch, tx_select, 0);
    PUBLISH(ch, .exchange = x->name);
    expect_channel_error(ch, METHOD_basic_publish, 404, "NOT_FOUND - no %s", x->label);
    CALL(ch, tx_select, 0);
    SEND(ch, basic_ack, .delivery_tag = 1);
    expect_channel_error(ch, METHOD_basic_ack, 406, "PRECONDITION_FAILED - unknown delivery tag 1");
}

CASE_ON_CLASSIC_AND_QUORUM(transactions, a_multiple_ack_commits_whatever_is_outstanding)
{
    struct channel *tx = transactional(ch);
    queue_fill(ch, q, "a b c d");
    message_ack(tx, message_get(tx, q));
    CALL(tx, tx_commit, 0);
    message_get(tx, q);
    message_get(tx, q);
    SEND(tx, basic_ack, .delivery_tag = 3, .multiple = true);
    CALL(tx, tx_commit, 0);
    channel_close(tx);
    expect_contents(ch, q, "d");
}

CASE_ON_CLASSIC_AND_QUORUM(transactions, only_committed_acks_remove_messages)
{
    struct channel *tx = transactional(ch);
    queue_fill(ch, q, "a b");
    message_ack(tx, message_get(tx, q));
    CALL(tx, tx_commit, 0);
    message_ack(tx, message_get(tx, q));
    channel_close(tx);
    EVENTUALLY(queue_ready(ch, q) == 1);
    expect_contents(ch, q, "b*");
}

CASE_ON_CLASSIC_AND_QUORUM(transactions, a_rolled_back_ack_leaves_the_message_unacknowledged)
{
    queue_fill(ch, q, "a");
    CALL(ch, tx_select, 0);
    const struct message *message = message_get(ch, q);
    message_ack(ch, message);
    CALL(ch, tx_rollback, 0);
    expect_get_empty(ch, q);
    message_requeue(ch, message);
    CALL(ch, tx_commit, 0);
    EVENTUALLY(queue_ready(ch, q) == 1);
}

CASE_ON_CLASSIC_AND_QUORUM(transactions, a_requeue_waits_for_the_commit)
{
    queue_fill(ch, q, "a");
    CALL(ch, tx_select, 0);
    consumer_start(ch, q, 0);
    message_requeue(ch, expect_deliveries(ch, "a"));
    expect_no_delivery(ch, q);
    CALL(ch, tx_commit, 0);
    expect_deliveries(ch, "a*");
}

CASE_ON_EVERY_TYPE(transactions, an_ack_frees_prefetch_at_the_commit)
{
    queue_fill(ch, q, "a b");
    CALL(ch, tx_select, 0);
    consumer_start(ch, q, 1);
    message_ack(ch, expect_deliveries(ch, "a"));
    expect_no_delivery(ch, q);
    CALL(ch, tx_commit, 0);
    expect_deliveries(ch, "b");
}

CASE_ON_CLASSIC(transactions, a_tag_cannot_be_acknowledged_twice_in_one_transaction)
{
    queue_fill(ch, q, "a");
    CALL(ch, tx_select, 0);
    const struct message *message = message_get(ch, q);
    message_ack(ch, message);
    message_ack(ch, message);
    expect_channel_error(ch, METHOD_basic_ack, 406, "PRECONDITION_FAILED - unknown delivery tag 1");
}

CASE(transactions, commit_and_rollback_need_a_select)
{
    SEND(ch, tx_commit, 0);
    expect_channel_error(ch, METHOD_tx_commit, 406, "PRECONDITION_FAILED - channel is not transactional");
    SEND(ch, tx_rollback, 0);
    expect_channel_error(ch, METHOD_tx_rollback, 406, "PRECONDITION_FAILED - channel is not transactional");
}

CASE(transactions, transactions_and_confirms_exclude_each_other)
{
    CALL(ch, tx_select, 0);
    SEND(ch, confirm_select, 0);
    expect_channel_error(ch, METHOD_confirm_select, 406, "PRECONDITION_FAILED - cannot switch from tx to confirm mode");
    CALL(ch, confirm_select, 0);
    SEND(ch, tx_select, 0);
    expect_channel_error(ch, METHOD_tx_select, 406, "PRECONDITION_FAILED - cannot switch from confirm to tx mode");
}
