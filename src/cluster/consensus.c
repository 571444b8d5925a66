#include "cluster/consensus.h"

#include <raft.h>

#include "base/logger.h"

static const char self_address[] = "self";

struct consensus {
    struct raft raft;
    uint64_t persisted_index;
};

static void require(int result, const char *action)
{
    if (result != 0)
        logger_fatal("raft cannot %s: %s", action, raft_strerror(result));
}

static struct raft_configuration founders(void)
{
    struct raft_configuration members;
    raft_configuration_init(&members);
    require(raft_configuration_add(&members, CONSENSUS_SELF, self_address, RAFT_VOTER), "add a member");
    return members;
}

void consensus_encode_founders(struct buffer *out)
{
    struct raft_configuration members = founders();
    struct raft_buffer encoded;
    require(raft_configuration_encode(&members, &encoded), "encode its members");
    buffer_add(out, (struct bytes){encoded.base, encoded.len});
    raft_free(encoded.base);
    raft_configuration_close(&members);
}

/* Returns the index of the entries that the step wants stored, or zero. */
static uint64_t step(struct consensus *consensus, struct raft_event event, uint64_t now)
{
    struct raft_update update;
    event.time = now;
    require(raft_step(&consensus->raft, &event, &update), "step");
    if (!(update.flags & RAFT_UPDATE_ENTRIES))
        return 0;
    raft_free(update.entries.batch[0].batch);
    return update.entries.index;
}

struct consensus *consensus_start(struct consensus_start start, uint64_t now)
{
    struct consensus *consensus = xcalloc(1, sizeof *consensus);
    struct raft *raft = &consensus->raft;
    consensus->persisted_index = start.last_index;
    require(raft_init(raft, NULL, NULL, CONSENSUS_SELF, self_address), "start");
    /* The default tracer formats text that it never prints, at ten times the cost of a step. */
    raft->tracer = NULL;
    raft_set_pre_vote(raft, true);

    /* A sole voter's durable entries are all committed, so the library gets them as one snapshot. It would lead again
     * in its old term, in which a crash can give one index two entries; hence the caller's new term. */
    struct raft_snapshot_metadata log_end = {
        .index = start.last_index,
        .term = start.last_term,
        .configuration = founders(),
        .configuration_index = 1,
    };
    struct raft_event event = {.type = RAFT_START};
    event.start.term = start.term;
    event.start.voted_for = CONSENSUS_SELF;
    event.start.metadata = &log_end;
    event.start.start_index = start.last_index + 1;
    uint64_t barrier = step(consensus, event, now);
    assert(barrier == 0 && raft_state(raft) == RAFT_LEADER);
    return consensus;
}

void consensus_stop(struct consensus *consensus)
{
    raft_close(&consensus->raft, NULL);
    free(consensus);
}

uint64_t consensus_submit(struct consensus *consensus, uint64_t now)
{
    /* The library never reads a command's payload, but wants a token of its own heap to stand for it. */
    struct raft_entry entry = {.term = raft_current_term(&consensus->raft), .type = RAFT_COMMAND};
    entry.batch = raft_malloc(1);
    struct raft_event event = {.type = RAFT_SUBMIT};
    event.submit.entries = &entry;
    event.submit.n = 1;
    return step(consensus, event, now);
}

void consensus_persisted(struct consensus *consensus, uint64_t index, uint64_t now)
{
    if (index <= consensus->persisted_index)
        return;
    consensus->persisted_index = index;
    struct raft_event event = {.type = RAFT_PERSISTED_ENTRIES};
    event.persisted_entries.index = index;
    step(consensus, event, now);
}

uint64_t consensus_commit_index(const struct consensus *consensus)
{
    return raft_commit_index(&consensus->raft);
}
