/* Each target on its seeds, and on variants of them that are the same on every run. */
#include "core/base/logger.h"
#include "fuzz/fuzz.h"
#include "store/journal/journal.h"
#include "support/campaign.h"

enum { CHANGES_MAX = 4 };

static struct seeded chance;

/* As in the script `run`: no input may make the broker ask for this much at once. */
const char *__asan_default_options(void)
{
    return "max_allocation_size_mb=1024";
}

static size_t mutate(uint8_t *data, size_t size, size_t capacity)
{
    static const uint8_t edges[] = {0, 1, 2, 0x7F, 0x80, 0xFE, 0xFF};
    enum { INSERT, REMOVE, CUT, EDGE, FILL, NUDGE, CHOICE_COUNT = 8 };
    size_t choice = size ? seeded_below(&chance, CHOICE_COUNT) : INSERT, at = size ? seeded_below(&chance, size) : 0;
    if (choice == CUT)
        return at;
    if (choice == REMOVE)
        memmove(data + at, data + at + 1, --size - at);
    else if (choice == INSERT && size < capacity)
        memmove(data + at + 1, data + at, size++ - at);
    if (choice == EDGE || choice == FILL)
        memset(data + at, edges[seeded_below(&chance, sizeof edges)], choice == EDGE ? 1 : MIN(size - at, 8));
    else if (choice == NUDGE)
        data[at] += seeded_one_in(&chance, 2) ? 1 : UINT8_MAX;
    else if (choice != REMOVE)
        data[at] = (uint8_t)seeded_next(&chance);
    return size;
}

/* In an allocation of its exact size, so that reading past its end is seen. */
static void run_exactly(const struct fuzz_target *target, struct bytes input)
{
    uint8_t *copy = xmalloc(MAX(input.size, 1));
    put_bytes(copy, input);
    target->run((struct bytes){copy, input.size});
    free(copy);
}

static void run_variants(const struct fuzz_target *target, uint64_t count)
{
    logger_set_level(LOGGER_NONE);
    chance.state = campaign_setting("LEVERET_SEED", 1);
    target->add_seeds();
    for (size_t i = 0; i < fuzz_seeds.count; i++)
        run_exactly(target, RING_AT(&fuzz_seeds, struct bytes, i));
    for (count *= campaign_setting("LEVERET_SEEDS", 1); count > 0; count--) {
        struct buffer input = {0};
        buffer_add(&input, RING_AT(&fuzz_seeds, struct bytes, seeded_below(&chance, fuzz_seeds.count)));
        for (size_t left = 1 + seeded_below(&chance, CHANGES_MAX); left > 0; left--)
            fuzz_mutate(target, &input, &chance, mutate);
        run_exactly(target, buffer_bytes(&input));
        buffer_free(&input);
    }
}

#define SEEDED(name, count)                                                                                            \
    Test(seeded, name)                                                                                                 \
    {                                                                                                                  \
        run_variants(&fuzz_##name, count);                                                                             \
    }

SEEDED(amqp, 300)
SEEDED(table, 30000)
SEEDED(stream, 300)
SEEDED(amqp10, 30000)
SEEDED(amqp10_codec, 30000)
SEEDED(amqp10_conversation, 300)
SEEDED(stomp_frame, 20000)
SEEDED(stomp_conversation, 150)
SEEDED(mqtt_packet, 20000)
SEEDED(mqtt_conversation, 150)
SEEDED(websocket, 3000)
SEEDED(mesh, 30)
SEEDED(segment, 200)
SEEDED(journal, 200)
SEEDED(config, 2000)
SEEDED(http, 200)
SEEDED(definitions, 100)
SEEDED(bridge, 150)
SEEDED(token, 5000)
SEEDED(provider, 5000)
SEEDED(http_answer, 10000)
SEEDED(ldap_answer, 3000)
SEEDED(ldap_query, 10000)
SEEDED(s3, 20000)
SEEDED(objects, 200)

/* Found by libFuzzer: the size of a batch was allocated before it was compared with that of the file. */
Test(found, a_batch_that_claims_to_be_larger_than_the_journal)
{
    enum { UNCHECKED = 1, SIZE_AT = JOURNAL_BLOCK + 24 };
    struct buffer script = {0};
    for (int file = 0; file < 2; file++)
        script_add(&script, UNCHECKED, pack("144", file, SIZE_AT, UINT32_MAX));
    fuzz_journal.run(literal_keep(&script));
}
