#include "broker/topology.h"

#include "broker/broker.h"

enum {
    TOPOLOGY_LOG_ID = 0, /* Queues count from 1. */
    SEGMENT_SIZE = 16 * 1024 * 1024,
    SECTION_COMMANDS = SNAPSHOT_FIRST_MACHINE_SECTION,
};

static struct topology *topology_of(struct replica *replica)
{
    return CONTAINER_OF(replica, struct topology, replica);
}

static void answer(struct topology *topology, uint64_t sequence, const struct error *refusal)
{
    topology->applied = sequence;
    for (struct request *request;
         (request = LIST_FIRST(&topology->requests, struct request, done.link)) && request->awaited <= sequence;) {
        if (refusal && request->owns_awaited)
            request->err = *refusal;
        request_complete(request, topology->replica.loop);
    }
}

static bool apply_commands(struct topology *topology, struct bytes commands, bool may_refuse)
{
    for (struct scanner in = scanner_of(commands); in.rest.size;) {
        struct command command;
        struct error refusal;
        if (!command_decode(&command, &in))
            return false;
        bool accepted = command_apply(topology->broker, &command, &refusal);
        if (!accepted && !may_refuse)
            return false;
        if (command.boot == topology->boot)
            answer(topology, command.sequence, accepted ? NULL : &refusal);
    }
    return true;
}

static bool restore(struct replica *replica, uint8_t section, struct bytes bytes)
{
    return section == SECTION_COMMANDS && apply_commands(topology_of(replica), bytes, false);
}

static bool apply(struct replica *replica, const struct entry *entry)
{
    return apply_commands(topology_of(replica), entry->payload, true);
}

static void advanced(struct replica *replica)
{
    (void)replica;
}

static void save(struct replica *replica, struct buffer *out)
{
    size_t section = snapshot_begin_section(out, SECTION_COMMANDS);
    command_encode_state(topology_of(replica)->broker, out);
    buffer_end_long(out, section);
}

static struct range next_live(struct replica *replica, uint64_t from)
{
    (void)replica;
    (void)from;
    return RANGE_NONE;
}

static void seal(struct task *task)
{
    struct topology *topology = CONTAINER_OF(task, struct topology, seal);
    replica_propose_control(&topology->replica, &topology->draft);
}

bool topology_open(struct topology *topology, struct broker *broker, struct error *err)
{
    static const struct machine_ops ops = {restore, apply, advanced, save, next_live};
    *topology = (struct topology){.broker = broker, .seal.run = seal};
    list_init(&topology->requests);
    random_fill(&topology->boot, sizeof topology->boot);
    struct replica_spec spec = {TOPOLOGY_LOG_ID, REPLICA_RAFT, SEGMENT_SIZE, &ops};
    return replica_open(&topology->replica, broker->loop, broker->host.store, &spec, err) ||
           error_set(err, err->code, "cannot read the topology: %s", err->text);
}

void topology_close(struct topology *topology)
{
    task_cancel(&topology->seal);
    buffer_free(&topology->draft);
    replica_close(&topology->replica, false);
}

static void await(struct topology *topology, struct request *request, bool owns)
{
    request->awaited = topology->submitted;
    request->owns_awaited = owns;
    list_add(&topology->requests, &request->done.link);
}

void topology_submit(struct topology *topology, const struct command *command, struct request *request)
{
    struct command numbered = *command;
    numbered.boot = topology->boot;
    numbered.sequence = ++topology->submitted;
    if (topology->draft.size == 0)
        entry_begin(&topology->draft, 0);
    command_encode(&numbered, &topology->draft);
    loop_defer_last(topology->replica.loop, &topology->seal);
    if (request)
        await(topology, request, true);
}

void topology_catch_up(struct topology *topology, struct request *request)
{
    if (topology_is_behind(topology))
        await(topology, request, false);
    else
        request_complete(request, topology->replica.loop);
}
