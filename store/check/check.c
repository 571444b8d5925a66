#include "store/check/check.h"

#include <errno.h>

#include "store/internal.h"
#include "store/segment/segment_scan.h"

void check_note(struct store *store, uint64_t log_id, const char *format, ...)
{
    char text[1024];
    FORMAT_ARGUMENTS(text, format);
    RING_PUSH(&store->check->findings, struct finding) = (struct finding){log_id, xstrdup(text)};
}

const struct ring *check_findings(const struct store *store)
{
    return &store->check->findings;
}

bool check_journal_is_broken(const struct store *store)
{
    return store->check->journal_is_broken;
}

bool check_essential_is_whole(const struct store *store)
{
    const struct store_check *check = store->check;
    const struct log *log = store->essential;
    if (!log->check || log->check->has_lost_entries)
        return false;
    return !check->journal_is_broken ||
           (!check->journal_end_is_unknown && check->knows_essential_end && log->last_index >= check->essential_end);
}

void check_note_loss(struct store *store, uint64_t log_id, struct range offsets)
{
    struct loss *loss = ring_push(&store->check->losses);
    *loss = (struct loss){0, log_id, offsets, "journal"};
    RING_EACH (segment, &log_find(store, log_id)->segments, const struct segment)
        if (segment->damaged && segment->offsets.first <= offsets.first)
            snprintf(loss->file, sizeof loss->file, "%s", segment_path(segment).text);
    check_note(store, log_id, "%" PRIu64 " message(s) are lost, at offsets %" PRIu64 " to %" PRIu64,
               offsets.end - offsets.first, offsets.first, offsets.end - 1);
}

struct ring *check_losses(struct store *store)
{
    return &store->check->losses;
}

void check_renew_identity(struct store *store)
{
    random_fill(&store->journal.store_id, sizeof store->journal.store_id);
}

struct ring check_logs(const struct store *store)
{
    struct ring logs = RING_OF(struct log *);
    HASH_EACH (log, &store->logs, struct log, by_id)
        if (log->check)
            RING_PUSH(&logs, struct log *) = log;
    return logs;
}

/* ---- Segments ---- */

struct inspection {
    struct log *log;
    struct segment segment; /* Grows by the entries found past the recorded end. */
    bool end_is_unknown;    /* The journal may have lost the record of that end. */
    uint64_t offset;        /* After the last entry that was whole. */
    bool follows_damage;
};

static void reach_offset(struct inspection *inspection, uint64_t offset)
{
    if (inspection->follows_damage && offset > inspection->offset)
        ranges_add(&inspection->log->check->suspect, (struct range){inspection->offset, offset});
    inspection->follows_damage = false;
}

static bool inspect_entry(void *context, const struct entry *entry, struct error *err)
{
    struct inspection *inspection = context;
    struct segment *segment = &inspection->segment;
    reach_offset(inspection, entry->offset);
    inspection->offset = entry_end_offset(entry);
    /* As at start-up, only an unbroken run counts: the journal may hold what a torn write has left out. */
    if (entry->index == segment->last_index + 1 || (inspection->end_is_unknown && entry->index > segment->last_index))
        segment_include(segment, entry);
    return true;
}

static void inspect_damage(void *context, struct range bytes)
{
    struct inspection *inspection = context;
    if (bytes.first >= inspection->segment.size && !inspection->end_is_unknown)
        return;
    inspection->segment.damaged = inspection->follows_damage = true;
    check_note(inspection->log->store, inspection->log->id,
               "%s is damaged at offset %" PRIu64 ": %" PRIu64 " bytes are unreadable or missing",
               segment_path(&inspection->segment).text, bytes.first, bytes.end - bytes.first);
}

static bool inspect_segment(struct log *log, struct segment *segment, bool may_have_grown, struct error *err)
{
    struct store *store = log->store;
    struct inspection inspection = {log, *segment, check_journal_is_broken(store), segment->offsets.first, false};
    struct segment bounds = *segment;
    int64_t size = disk_file_size(store->disk, segment_path(segment).text);
    if ((may_have_grown || inspection.end_is_unknown) && !segment->sealed && size > (int64_t)segment->size) {
        bounds.size = (uint64_t)size;
        bounds.last_index = UINT64_MAX;
    }
    struct segment_scan scan = {inspect_entry, inspect_damage, &inspection, store->check->options.fails_at_read_error};
    if (!segment_scan(store->disk, &bounds, &scan, err))
        return false;
    *segment = inspection.segment;
    reach_offset(&inspection, segment->offsets.end);
    if (inspection.end_is_unknown) {
        segment->size = bounds.size;
    } else if (segment->size < bounds.size) {
        segment->damaged = true;
        check_note(store, log->id,
                   "%s is damaged at offset %" PRIu64 ", in its last %" PRIu64 " bytes, which are lost; after a crash "
                   "they are a write that was never confirmed",
                   segment_path(segment).text, segment->size, bounds.size - segment->size);
    }
    log->check->needs_repair |= segment->damaged;
    return true;
}

/* ---- Logs ---- */

static struct log *begin_log(struct log *log)
{
    if (!log->check) {
        log->check = xcalloc(1, sizeof *log->check);
        log->check->needs_repair = check_journal_is_broken(log->store) || log->store->check->options.repairs_all;
    }
    return log;
}

static void drop_duplicates(struct log *log)
{
    struct error fault;
    for (size_t slot; (slot = recovery_find_duplicate(log, &fault)) < log->segments.count;) {
        struct segment duplicate = RING_AT(&log->segments, struct segment, slot);
        ranges_add(&log->check->suspect, duplicate.offsets);
        ring_remove(&log->segments, slot, 1);
        /* Either record may be the wrong one, so the file is kept, and a cluster rebuilds the member. */
        log_find_segment(log, duplicate.number, &slot)->damaged = true;
        check_note(log->store, log->id, "%s", fault.text);
        log->check->needs_repair = true;
    }
}

static bool inspect_log(struct log *log, struct error *err)
{
    drop_duplicates(log);
    for (size_t i = 0; i < log->segments.count; i++) {
        struct segment *segment = ring_at(&log->segments, i);
        if (!inspect_segment(log, segment, i + 1 == log->segments.count, err))
            return false;
        log_put_segment(log, segment);
    }
    return true;
}

static bool overlaps_segments(const struct log *log, const struct segment *segment)
{
    size_t slot = ring_search(&log->segments, offsetof(struct segment, last_index), segment->first_index);
    return slot < log->segments.count &&
           RING_AT(&log->segments, struct segment, slot).first_index <= segment->last_index;
}

/* A lost journal record may have dropped a segment, or put a copy in its place. */
static void drop_stale_segments(struct log *log)
{
    struct ring listed = log->segments;
    log->segments = RING_OF(struct segment);
    for (const struct segment *segment; (segment = ring_first(&listed)); ring_pop(&listed))
        if (disk_file_size(log->store->disk, segment_path(segment).text) != -ENOENT && !overlaps_segments(log, segment))
            log_put_segment(log, segment);
    ring_free(&listed);
}

/* A lost record may also have added a segment. Of two that overlap the older wins, since a copy may be unfinished. */
static bool adopt_orphan(struct store *store, struct segment orphan, struct error *err)
{
    struct log *log = begin_log(log_find_or_create(store, orphan.log_id));
    if (!inspect_segment(log, &orphan, true, err))
        return false;
    if (orphan.first_index && !overlaps_segments(log, &orphan))
        log_put_segment(log, &orphan);
    return true;
}

static void end_log(struct log *log)
{
    const struct segment *last = ring_last(&log->segments);
    if (check_journal_is_broken(log->store))
        ranges_add(&log->check->suspect, (struct range){last ? last->offsets.end : 0, UINT64_MAX - 1});
    log->covered_index = log->durable_index = log->last_index;
}

static bool inspect_logs(struct store *store, struct segment_files *files, struct error *err)
{
    bool is_broken = check_journal_is_broken(store);
    recovery_keep_orphans(store, files);
    HASH_EACH (log, &store->logs, struct log, by_id) {
        if (!inspect_log(begin_log(log), err))
            return false;
        if (is_broken)
            drop_stale_segments(log);
    }
    for (size_t i = 0; is_broken && i < files->list.count; i++) {
        struct segment orphan = RING_AT(&files->list, struct segment, i);
        orphan.damaged = false;
        if (!adopt_orphan(store, orphan, err))
            return false;
    }
    HASH_EACH (log, &store->logs, struct log, by_id)
        end_log(log);
    return true;
}

static void note_journal(void *store, const char *damage)
{
    check_note(store, CHECK_JOURNAL, "%s", damage);
}

static bool inspect_store(struct store *store, struct segment_files *files, struct error *err)
{
    struct journal_check journal = {records_replay,
                                    records_rescue,
                                    note_journal,
                                    store,
                                    &store->check->may_have_rotated,
                                    .fails_at_read_error = store->check->options.fails_at_read_error};
    if (!journal_check_format(store->disk, err) || !recovery_list_files(store->disk, files, err) ||
        !journal_check(&store->journal, store->disk, &journal, err))
        return false;
    if (store->journal.files[0] < 0 && store->journal.files[1] < 0 && files->list.count == 0)
        return error_set(err, ERROR_NOT_FOUND, "it holds no journal and no segments");
    store->check->journal_is_broken = journal.is_broken;
    store->check->journal_end_is_unknown = journal.end_is_unknown;
    return inspect_logs(store, files, err);
}

struct store *check_open(struct loop *loop, struct disk *disk, struct check_options options, struct error *err)
{
    struct store *store = store_create(loop, disk, STORE_DEFAULT_LIMITS);
    store->check = xmalloc(sizeof *store->check);
    *store->check = (struct store_check){.findings = RING_OF(struct finding),
                                         .options = options,
                                         .damaged_entries = RING_OF(struct damaged_entry),
                                         .losses = RING_OF(struct loss),
                                         .may_have_rotated = true};
    list_init(&store->check->jobs);
    struct segment_files files = SEGMENT_FILES_EMPTY;
    bool ok = inspect_store(store, &files, err);
    segment_files_free(&files);
    if (ok)
        return store;
    store_close(store);
    return NULL;
}

void check_close(struct store *store)
{
    struct store_check *check = store->check;
    for (struct disk_job *job; (job = LIST_POP(&check->jobs, struct disk_job, queued.link));)
        job->done(job);
    HASH_EACH (log, &store->logs, struct log, by_id) {
        if (!log->check)
            continue;
        ranges_free(&log->check->suspect);
        buffer_free(&log->check->snapshot);
        free(log->check);
    }
    for (size_t i = 0; i < check->findings.count; i++)
        free(RING_AT(&check->findings, struct finding, i).text);
    ring_free(&check->findings);
    ring_free(&check->damaged_entries);
    ring_free(&check->losses);
    free(check);
}

/* ---- For a log's owner ---- */

bool log_is_checked(const struct log *log)
{
    return log->check != NULL;
}

bool log_needs_repair(const struct log *log)
{
    return log->check && log->check->needs_repair;
}

bool log_visit_entries(struct log *log, log_visitor *visit, void *context, struct error *err)
{
    struct segment_scan scan = {visit, NULL, context,
                                log->store->check && log->store->check->options.fails_at_read_error};
    for (size_t i = 0; i < log->segments.count; i++)
        if (!segment_scan(log->store->disk, ring_at(&log->segments, i), &scan, err))
            return false;
    for (size_t i = 0; i < log->tail.count; i++)
        if (!visit(context, ring_at(&log->tail, i), err))
            return false;
    return true;
}

const struct ranges *log_suspect_offsets(const struct log *log)
{
    return &log->check->suspect;
}

uint64_t log_lost_at_end(const struct log *log)
{
    uint64_t count = 0;
    RING_EACH (entry, &log->store->check->damaged_entries, const struct damaged_entry)
        count += entry->log_id == log->id && entry->index > log->last_index ? entry->count : 0;
    return count;
}

void log_note_lost_entries(struct log *log)
{
    log->check->has_lost_entries = true;
}

void log_finish_repair(struct log *log, uint64_t term, struct buffer *snapshot)
{
    buffer_free(&log->check->snapshot);
    log->check->snapshot = *snapshot;
    log->check->repaired_index = log->last_index;
    *snapshot = (struct buffer){0};
    if (log->vote.term < term)
        log->vote = (struct log_vote){.term = term};
}
