/* fuzz.h: the targets that libFuzzer and the seeded tests both drive, and the form of their inputs.
 *
 * An input is either plain bytes, or a script: a row of steps that the mutator keeps apart.
 *
 *   step:  u8 kind | u16 size | payload
 *
 * Failure: a target that finds a fault asserts, or is stopped by a sanitizer. */
#pragma once

#include "core/base/ring.h"
#include "core/base/scanner.h"
#include "support/literals.h"
#include "support/seeded.h"

enum { FUZZ_INPUT_MAX = 32 * 1024 };

struct fuzz_target {
    const char *name;
    void (*run)(struct bytes input);
    /* Calls fuzz_seed() for each input to start from. */
    void (*add_seeds)(void);
    bool takes_script;
};

extern const struct fuzz_target fuzz_amqp, fuzz_table, fuzz_stream, fuzz_amqp10, fuzz_mesh, fuzz_segment, fuzz_journal,
    fuzz_config, fuzz_http, fuzz_definitions, fuzz_bridge, fuzz_s3, fuzz_objects;
extern const struct fuzz_target fuzz_http_answer, fuzz_ldap_answer, fuzz_ldap_query;

extern const struct fuzz_target fuzz_token, fuzz_provider, fuzz_amqp10_codec, fuzz_amqp10_conversation;
extern const struct fuzz_target fuzz_stomp_frame, fuzz_stomp_conversation, fuzz_websocket, fuzz_mqtt_packet,
    fuzz_mqtt_conversation;

/* Makes every CRC-32 zero, so that damage gets past it. */
extern bool fuzz_skips_checksums;

/* Of struct bytes. */
extern struct ring fuzz_seeds;

/* Takes over the buffer's bytes. */
void fuzz_seed(struct buffer *input);
void fuzz_seed_bytes(struct bytes input);

struct step {
    uint8_t kind;
    struct bytes payload;
};

bool script_next(struct scanner *script, struct step *step);
void script_add(struct buffer *script, uint8_t kind, struct bytes payload);

/* Changes `size` bytes in place, and returns their new number, which is at most `capacity`. */
typedef size_t byte_mutator(uint8_t *data, size_t size, size_t capacity);

/* Replaces `input` by a variant of at most FUZZ_INPUT_MAX bytes. */
void fuzz_mutate(const struct fuzz_target *target, struct buffer *input, struct seeded *random, byte_mutator *mutate);
