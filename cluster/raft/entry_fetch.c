/* Gets the entries that damage has taken from a segment, one at a time, from another member. They have committed, so
 * any member that has applied them has the same ones. One that it no longer has was settled. */
#include "cluster/raft/raft_group.h"
#include "store/segment/healing.h"

/* What another member has asked of this one. Its next question replaces it. */
struct fetch_question {
    struct raft_group *group;
    struct list in_fetch;
    uint64_t asker, index, through;
    struct log_reader reader;
    struct task answer;
};

struct entry_fetch {
    struct raft_group *group;
    uint64_t source, asked; /* The member that this one asks, and the index. */
    struct list questions;  /* At most one for each node. */
};

static void send_frame(struct raft_group *group, uint64_t member, enum fetch_frame_kind kind, uint64_t index,
                       struct bytes rest)
{
    struct buffer *out = group_begin_frame(group, member, (uint8_t)kind);
    if (!out)
        return;
    buffer_add_varint(out, index);
    buffer_add(out, rest);
    mesh_end(&group->cluster->mesh);
}

static void free_question(struct fetch_question *question)
{
    task_cancel(&question->answer);
    log_reader_close(&question->reader);
    list_remove(&question->in_fetch);
    free(question);
}

/* A member whose own segment awaits healing refuses, because it may itself be waiting for the asker. */
static void answer(struct task *task)
{
    struct fetch_question *question = CONTAINER_OF(task, struct fetch_question, answer);
    const struct replica *replica = question->group->replica;
    struct entry entry;
    enum log_read result = LOG_READ_DAMAGED;
    if (replica->applied.index >= question->through && !healing_is_awaited(replica->log, question->index))
        result = log_read(&question->reader, (struct entry_target){TARGET_INDEX, question->index}, &entry);
    if (result == LOG_READ_WAIT)
        return;
    bool has_entry = result == LOG_READ_FOUND && entry.index <= question->through;
    send_frame(question->group, question->asker, result == LOG_READ_DAMAGED ? FETCH_FRAME_REFUSAL : FETCH_FRAME_ENTRY,
               question->index, has_entry ? entry_bytes(&entry) : BYTES(""));
    if (!has_entry)
        free_question(question);
}

static struct entry_fetch *fetch_of(struct raft_group *group)
{
    if (!group->fetch) {
        group->fetch = xmalloc(sizeof *group->fetch);
        *group->fetch = (struct entry_fetch){.group = group};
        list_init(&group->fetch->questions);
    }
    return group->fetch;
}

static struct fetch_question *question_of(struct entry_fetch *fetch, uint64_t asker)
{
    LIST_EACH (known, &fetch->questions, struct fetch_question, in_fetch)
        if (member_node(known->asker) == member_node(asker))
            return known;
    struct fetch_question *question = xmalloc(sizeof *question);
    *question = (struct fetch_question){.group = fetch->group, .answer.run = answer};
    log_reader_init(&question->reader, fetch->group->replica->log, &question->answer);
    list_add(&fetch->questions, &question->in_fetch);
    return question;
}

static void ask(struct entry_fetch *fetch, uint64_t from_index)
{
    struct log *log = fetch->group->replica->log;
    uint64_t through = 0, index = healing_next_missing(log, from_index, &through);
    fetch->asked = index == UINT64_MAX ? 0 : index;
    struct buffer rest = {0};
    buffer_add_varint(&rest, through);
    send_frame(fetch->group, fetch->source, FETCH_FRAME_ASK, fetch->asked, buffer_bytes(&rest));
    buffer_free(&rest);
    if (index == UINT64_MAX)
        healing_end_fetch(log, true);
}

/* Turns to the next voter that is up, after the one that has been asked. */
static void ask_next_member(struct entry_fetch *fetch, uint64_t from_index)
{
    const struct raft_group *group = fetch->group;
    const struct members *members = &group->members;
    for (size_t slot = fetch->source ? members_find(members, fetch->source) + 1 : 0; slot < members->count; slot++) {
        fetch->source = members->ids[slot];
        if (fetch->source != group->self && members_votes(members, slot) && group_reaches(group, fetch->source)) {
            ask(fetch, from_index);
            return;
        }
    }
    fetch->asked = 0;
    healing_end_fetch(group->replica->log, false);
}

void entry_fetch_start(struct raft_group *group)
{
    fetch_of(group)->source = 0;
    ask_next_member(group->fetch, 1);
}

static bool take_question(struct entry_fetch *fetch, uint64_t from, uint64_t index, struct scanner *in)
{
    uint64_t through = scan_varint(in);
    if (!scanner_done(in) || index > through || index == UINT64_MAX)
        return false;
    struct fetch_question *question = question_of(fetch, from);
    question->asker = from;
    question->index = index;
    question->through = through;
    task_cancel(&question->answer);
    if (index)
        answer(&question->answer);
    else
        free_question(question);
    return true;
}

static bool take_entry(struct entry_fetch *fetch, struct bytes bytes)
{
    if (bytes.size == 0) {
        ask(fetch, UINT64_MAX - 1);
        return true;
    }
    if (!entry_is_intact(bytes) || entry_claimed_size(bytes) != bytes.size)
        return false;
    struct entry entry = entry_parse(bytes, NULL);
    if (entry.index < fetch->asked || entry.index > INT64_MAX)
        return false;
    healing_add(fetch->group->replica->log, &entry);
    ask(fetch, entry.index + 1);
    return true;
}

bool entry_fetch_receive(struct raft_group *group, uint64_t from, enum fetch_frame_kind kind, struct scanner *in)
{
    struct entry_fetch *fetch = fetch_of(group);
    uint64_t index = scan_varint(in);
    if (kind == FETCH_FRAME_ASK)
        return take_question(fetch, from, index, in);
    if (in->failed || from != fetch->source || index != fetch->asked || index == 0)
        return !in->failed;
    if (kind == FETCH_FRAME_ENTRY)
        return take_entry(fetch, in->rest);
    ask_next_member(fetch, index);
    return true;
}

void entry_fetch_end(struct raft_group *group)
{
    if (!group->fetch)
        return;
    LIST_EACH (question, &group->fetch->questions, struct fetch_question, in_fetch)
        free_question(question);
    free(group->fetch);
}
