/* members.h: who is in a Raft group. A member's id is its node's, plus a small number that is new each time the node
 * joins that group. So a member that has lost its log never returns under an id that has voted or acknowledged
 * entries. */
#pragma once

#include "core/base/buffer.h"
#include "core/base/scanner.h"

enum { MEMBERS_MAX = 16 };

#define MEMBER_NUMBER_MASK UINT64_C(0xFFFF)

/* A zeroed struct has no members. */
struct members {
    uint64_t ids[MEMBERS_MAX];
    uint16_t voters; /* A bit for each member that votes. The others only receive the log. */
    uint8_t count;
};

static inline uint64_t member_node(uint64_t member)
{
    return member & ~MEMBER_NUMBER_MASK;
}

static inline bool members_votes(const struct members *members, size_t slot)
{
    return slot < members->count && (members->voters >> slot & 1);
}

/* These two return the member's slot, or `count` if it is absent. */
size_t members_find(const struct members *members, uint64_t id);
size_t members_find_node(const struct members *members, uint64_t node);
size_t members_voter_count(const struct members *members);

static inline bool members_have(const struct members *members, uint64_t id)
{
    return members_find(members, id) < members->count;
}

static inline bool members_have_voter(const struct members *members, uint64_t id)
{
    return members_votes(members, members_find(members, id));
}

/* Adds the member at the end, for which there must be room, or changes its role. */
void members_put(struct members *members, uint64_t id, bool voter);
void members_remove(struct members *members, size_t slot);
void members_encode(const struct members *members, struct buffer *out);
/* Fails `in` unless it holds a valid list of members. */
struct members members_scan(struct scanner *in);
/* Reads the payload of a change of members, which must leave a voter. Sets `members` only on success. */
bool members_parse_change(struct bytes payload, struct members *members);
