#include "store/check/losses.h"

#include <errno.h>
#include <inttypes.h>

#include "core/base/logger.h"
#include "store/internal.h"

/* Beyond this many, only the first loss of a log is listed. The file has them all. */
enum { LOSSES_MAX = 4096, FILE_SIZE_MAX = 16 * 1024 * 1024 };

bool losses_append(struct disk *disk, const struct ring *losses, struct error *err)
{
    if (losses->count == 0)
        return true;
    /* Each line begins with its separator, so that a torn one spoils no other. */
    struct buffer text = {0};
    RING_EACH (loss, losses, const struct loss)
        buffer_format(&text, "\n%" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 " %s", loss->time, loss->log_id,
                      loss->offsets.first, loss->offsets.end, loss->file);
    int file = disk->open(disk, LOSSES_FILE, DISK_CREATE);
    int64_t result = file < 0 ? file : disk->size(disk, file);
    if (result >= 0)
        result = disk->write(disk, file, buffer_bytes(&text), (uint64_t)result);
    if (result >= 0) {
        disk_require(disk->sync(disk, file), "sync", LOSSES_FILE);
        disk_sync_names(disk, ".");
    }
    if (file >= 0)
        disk->close(disk, file);
    buffer_free(&text);
    return disk_check(result, "write " LOSSES_FILE, err);
}

void losses_add(struct store *store, const struct loss *loss)
{
    struct loss *last_of_log = NULL;
    RING_EACH (known, &store->losses, struct loss) {
        /* A repair that a crash interrupts is done again. */
        if (known->log_id == loss->log_id && known->offsets.first == loss->offsets.first &&
            known->offsets.end == loss->offsets.end)
            return;
        last_of_log = known->log_id == loss->log_id ? known : last_of_log;
    }
    store->lost_count += loss->offsets.end - loss->offsets.first;
    if (store->losses.count < LOSSES_MAX || !last_of_log)
        RING_PUSH(&store->losses, struct loss) = *loss;
    struct log *log = log_find(store, loss->log_id);
    if (log)
        log->has_loss = true;
}

static bool parse_line(struct bytes line, struct loss *loss)
{
    uint64_t *numbers[] = {&loss->time, &loss->log_id, &loss->offsets.first, &loss->offsets.end};
    for (size_t i = 0; i < LENGTH(numbers); i++)
        if (!bytes_to_u64(bytes_take_word(&line, ' '), numbers[i]))
            return false;
    snprintf(loss->file, sizeof loss->file, "%.*s", BYTES_ARGS(line));
    return line.size && loss->offsets.first <= loss->offsets.end;
}

void losses_load(struct store *store)
{
    int64_t size = disk_file_size(store->disk, LOSSES_FILE);
    if (size == -ENOENT)
        return;
    size_t wanted = MIN((size_t)MAX(size, 0), FILE_SIZE_MAX);
    uint8_t *text = xmalloc(wanted);
    ssize_t got = disk_read_file(store->disk, LOSSES_FILE, text, wanted, 0);
    struct loss loss;
    for (struct bytes rest = {text, (size_t)MAX(got, 0)}; rest.size;)
        if (parse_line(bytes_take_word(&rest, '\n'), &loss))
            losses_add(store, &loss);
    free(text);
    /* That there was a loss is known even if the file is damaged too. */
    if (store->losses.count == 0)
        losses_add(store, &(struct loss){store->loop->wall, LOSS_UNKNOWN_LOG, .file = LOSSES_FILE});
    logger_error("damage has cost %" PRIu64 " known message(s); see 'leveretctl list_damage'", store->lost_count);
}

const struct ring *store_losses(const struct store *store)
{
    return &store->losses;
}

uint64_t store_lost_count(const struct store *store)
{
    return store->lost_count;
}

bool log_has_loss(const struct log *log)
{
    return log->has_loss;
}

struct acknowledgement {
    struct disk_job job;
    struct store *store;
};

static void move_file(struct disk_job *job, struct disk *disk)
{
    int result = disk_quarantine(disk, LOSSES_FILE);
    if (result < 0)
        logger_error("cannot move " LOSSES_FILE ", so the next start reports them again: %s", strerror(-result));
    disk_sync_names(disk, DISK_DAMAGED_DIRECTORY);
    disk_sync_names(disk, ".");
}

static void file_was_moved(struct disk_job *job)
{
    struct acknowledgement *acknowledgement = CONTAINER_OF(job, struct acknowledgement, job);
    store_job_ended(acknowledgement->store, DISK_CLEANUP);
    free(acknowledgement);
}

bool store_may_acknowledge_losses(const struct store *store, struct error *err)
{
    return !store->healing ||
           error_set(err, ERROR_UNAVAILABLE, "a damaged file is being repaired; look at the losses again after that");
}

bool store_acknowledge_losses(struct store *store, struct error *err)
{
    if (!store_may_acknowledge_losses(store, err))
        return false;
    if (store->losses.count == 0)
        return true;
    RING_EACH (loss, &store->losses, const struct loss) {
        struct log *log = log_find(store, loss->log_id);
        if (log && log->has_loss) {
            log->has_loss = false;
            log_raise_durable(log, 0);
        }
    }
    ring_free(&store->losses);
    struct acknowledgement *acknowledgement = xmalloc(sizeof *acknowledgement);
    *acknowledgement = (struct acknowledgement){{.work = move_file, .done = file_was_moved}, store};
    store_submit(store, DISK_CLEANUP, &acknowledgement->job);
    return true;
}
