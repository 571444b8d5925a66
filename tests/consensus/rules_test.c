/* One case for each of the first nine rules of cluster/raft/consensus.c, which goes wrong without that rule.
 * The build links this file once for each rule with that rule left out, and expects its case to fail then. */
#include <criterion/criterion.h>

#include "cluster/raft/consensus.h"
#include "core/base/ring.h"

enum { A = 1, B, C, MEMBER_END, LOG_MAX = 16 };

struct member {
    struct consensus_host host;
    struct consensus *consensus; /* NULL while it is down. */
    uint64_t term, candidate;
    struct entry log[LOG_MAX]; /* By index, from 2 on. */
    uint64_t last, durable;
};

struct letter {
    uint64_t from, to;
    struct consensus_message message;
};

static struct member members[MEMBER_END];
static struct members founders;
static struct ring letters;
static struct buffer payloads[LOG_MAX];
static size_t payload_count;
static uint64_t now;

static void on_vote(struct consensus_host *host, uint64_t term, uint64_t candidate)
{
    struct member *member = CONTAINER_OF(host, struct member, host);
    member->term = term;
    member->candidate = candidate;
}

static void on_store(struct consensus_host *host, const struct entry *entry)
{
    struct member *member = CONTAINER_OF(host, struct member, host);
    struct entry stored = entry ? *entry : (struct entry){member->last + 1, member->term, .kind = ENTRY_BARRIER};
    member->log[member->last = stored.index] = stored;
    member->durable = MIN(member->durable, stored.index - 1);
}

static void on_send(struct consensus_host *host, uint64_t to, const struct consensus_message *message)
{
    uint64_t from = (uint64_t)(CONTAINER_OF(host, struct member, host) - members);
    RING_PUSH(&letters, struct letter) = (struct letter){from, to, *message};
}

/* As in "AB" and "Ab", where a small letter has no vote. */
static struct members members_of(const char *text)
{
    struct members made = {0};
    for (; *text; text++)
        members_put(&made, A + (uint64_t)(*text - (*text < 'a' ? 'A' : 'a')), *text < 'a');
    return made;
}

static struct entry change_to(const char *text, uint64_t index, uint64_t term)
{
    struct members made = members_of(text);
    members_encode(&made, &payloads[payload_count]);
    return (struct entry){index, term, .kind = ENTRY_MEMBERS, .payload = buffer_bytes(&payloads[payload_count++])};
}

/* With what was durable. */
static void start(uint64_t id)
{
    struct member *member = &members[id];
    struct ring entries = RING_OF(struct entry);
    if (member->consensus)
        consensus_stop(member->consensus);
    member->host = (struct consensus_host){on_vote, on_store, on_send};
    member->last = member->durable = MAX(member->durable, 1);
    for (uint64_t index = 2; index <= member->last; index++)
        RING_PUSH(&entries, struct entry) = member->log[index];
    struct consensus_start from = {id, member->term, member->candidate, {1, 1, founders, 1}, &entries};
    member->consensus = consensus_start(&member->host, &from, now);
    ring_free(&entries);
}

static void persist(uint64_t id)
{
    consensus_persisted(members[id].consensus, members[id].durable = members[id].last, now);
}

static void submit(uint64_t id, struct entry entry)
{
    entry.index = ++members[id].last;
    entry.term = members[id].term;
    members[id].log[entry.index] = entry;
    consensus_submit(members[id].consensus, &entry, now);
}

static void deliver_letters(void)
{
    for (const struct letter *first; (first = ring_first(&letters));) {
        struct letter letter = *first;
        ring_pop(&letters);
        const struct entry *entry = letter.message.count ? &members[letter.from].log[letter.message.index + 1] : NULL;
        if (entry && !consensus_may_send(members[letter.from].consensus, entry))
            entry = NULL;
        if (!members[letter.to].consensus)
            continue;
        consensus_receive(members[letter.to].consensus, letter.from, &letter.message, entry, now);
        if (entry)
            persist(letter.to);
    }
}

static void pass_time(uint64_t milliseconds)
{
    for (uint64_t end = now + milliseconds; now < end; now += 50) {
        for (uint64_t id = A; id < MEMBER_END; id++) {
            if (!members[id].consensus)
                continue;
            persist(id);
            consensus_tick(members[id].consensus, now);
            deliver_letters();
        }
    }
}

static bool leads(uint64_t id)
{
    return members[id].consensus && consensus_role(members[id].consensus) == CONSENSUS_LEADER;
}

static void found_under_a(const char *text)
{
    founders = members_of(text);
    start(A);
    start(B);
    if (!leads(A))
        consensus_campaign(members[A].consensus, now);
    deliver_letters();
    submit(A, (struct entry){.kind = ENTRY_BARRIER});
    pass_time(1000);
    cr_assert(leads(A) && consensus_can_change(members[A].consensus));
}

/* From the leader C, in that term. */
static void append_to_b(uint64_t term, uint64_t index, uint64_t log_term, uint64_t commit, const struct entry *entry)
{
    struct consensus_message message = {CONSENSUS_APPEND, term, index, log_term, .commit = commit};
    consensus_receive(members[B].consensus, C, &message, entry, now);
    persist(B);
}

static void set_up(void)
{
    letters = RING_OF(struct letter);
}

static void tear_down(void)
{
    for (uint64_t id = A; id < MEMBER_END; id++)
        if (members[id].consensus)
            consensus_stop(members[id].consensus);
    while (payload_count > 0)
        buffer_free(&payloads[--payload_count]);
    ring_free(&letters);
}

TestSuite(rule, .init = set_up, .fini = tear_down);

Test(rule, 1_a_sole_voter_never_gives_one_index_and_term_to_two_entries)
{
    found_under_a("Ab");
    submit(A, (struct entry){.kind = ENTRY_CONTROL});
    deliver_letters();
    start(A);
    submit(A, (struct entry){.kind = ENTRY_MESSAGES});
    pass_time(2000);
    cr_assert_eq(members[B].log[members[A].last].kind, ENTRY_MESSAGES);
}

Test(rule, 2_a_group_of_two_never_has_two_leaders_in_one_term)
{
    found_under_a("AB");
    uint64_t term = members[A].term;
    if (consensus_may_remove(members[A].consensus, A))
        submit(A, change_to("B", 0, 0));
    pass_time(10000);
    cr_assert(!(leads(B) && members[B].term == term));
}

Test(rule, 3_a_member_that_has_not_heard_of_its_promotion_votes)
{
    found_under_a("Ab");
    submit(A, change_to("AB", 0, 0));
    persist(A);
    letters.count = 0;
    start(A);
    pass_time(20000);
    cr_assert(leads(A));
}

Test(rule, 4_an_overwritten_change_falls_back_to_the_one_before_it)
{
    founders = members_of("BC");
    start(B);
    struct entry first = change_to("BCa", 2, 2), second = change_to("BCA", 3, 2), other = {3, 3, .kind = ENTRY_BARRIER};
    append_to_b(2, 1, 1, 1, &first);
    append_to_b(2, 2, 2, 1, &second);
    append_to_b(3, 2, 2, 1, &other);
    struct members now_in = consensus_members(members[B].consensus);
    cr_assert(now_in.count == 3 && !members_votes(&now_in, members_find(&now_in, A)));
}

Test(rule, 5_a_change_that_the_leader_loses_leaves_someone_electable)
{
    found_under_a("AB");
    submit(A, change_to("A", 0, 0));
    on_send(&members[A].host, B,
            &(struct consensus_message){CONSENSUS_APPEND, members[A].term, members[A].last - 1, members[A].term,
                                        .count = 1});
    deliver_letters();
    start(A);
    pass_time(20000);
    cr_assert(leads(A) || leads(B));
}

/* What the library leaves unset is then not zero by chance. */
__attribute__((noinline, no_sanitize_address)) static void soil_the_stack(void)
{
    volatile uint8_t soil[32 * 1024];
    for (size_t i = 0; i < sizeof soil; i++)
        soil[i] = 0x5A;
}

Test(rule, 6_the_answer_to_a_snapshot_of_an_old_term_claims_no_entries)
{
    founders = members_of("BC");
    start(B);
    append_to_b(5, 1, 1, 1, NULL);
    letters.count = 0;
    struct consensus_base base = {9, 2, founders, 1};
    soil_the_stack();
    cr_assert(!consensus_install(members[B].consensus, C, 2, &base, now));
    const struct letter *answer = ring_first(&letters);
    cr_assert(answer && answer->message.term == 5 && answer->message.index == 0);
}

Test(rule, 7_a_late_message_does_not_lower_the_commit_index)
{
    founders = members_of("BC");
    start(B);
    for (uint64_t index = 2; index <= 5; index++)
        append_to_b(2, index - 1, index == 2 ? 1 : 2, index - 1, &(struct entry){index, 2, .kind = ENTRY_CONTROL});
    append_to_b(2, 2, 2, 5, NULL);
    cr_assert_geq(consensus_commit_index(members[B].consensus), 4);
}

Test(rule, 8_two_survivors_elect_although_the_one_with_the_longer_log_has_the_lower_term)
{
    founders = members_of("ABC");
    members[A].term = 9;
    members[B].term = 2;
    members[B].log[members[B].durable = 2] = (struct entry){2, 2, .kind = ENTRY_CONTROL};
    start(A);
    start(B);
    pass_time(30000);
    cr_assert(leads(B));
}

Test(rule, 9_a_candidate_that_has_lost_does_not_depose_the_winner)
{
    founders = members_of("ABC");
    start(C);
    consensus_campaign(members[C].consensus, now);
    struct consensus_message granted = {CONSENSUS_VOTE_RESULT, members[C].term + 1, .pre_vote = true, .granted = true};
    consensus_receive(members[C].consensus, B, &granted, NULL, now);
    letters.count = 0;
    /* C hears nothing of the election that A wins in the same term. */
    struct consensus *loser = members[C].consensus;
    members[C].consensus = NULL;
    found_under_a("ABC");
    members[C].consensus = loser;
    uint64_t term = members[A].term;
    cr_assert(members[C].term == term && consensus_role(loser) == CONSENSUS_CANDIDATE);
    consensus_campaign(loser, now);
    pass_time(10000);
    cr_assert(leads(A) && members[A].term == term && consensus_leader(loser) == A);
}
