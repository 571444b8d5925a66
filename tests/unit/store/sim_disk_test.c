/* A simulated disk that was too kind would let every other test of the store pass. */
#include "support/sim_disk.h"

#include <criterion/criterion.h>
#include <errno.h>

enum { CUTS = 200, SECTORS = 2 * SIM_BLOCK / SIM_SECTOR };

static struct sim_disk *sim;
static struct disk *disk;

static void begin(void)
{
    sim = sim_disk_create(1);
    disk = &sim->disk;
}

static void end(void)
{
    sim_disk_destroy(sim);
}

TestSuite(sim_disk, .init = begin, .fini = end);

static int write_two_blocks(int file, uint8_t value, uint64_t position)
{
    uint8_t data[2 * SIM_BLOCK];
    memset(data, value, sizeof data);
    return disk->write(disk, file, (struct bytes){data, sizeof data}, position);
}

static int create_durably(const char *path)
{
    int file = disk->open(disk, path, DISK_CREATE);
    cr_assert(write_two_blocks(file, 'a', 0) == 0 && disk->sync(disk, file) == 0);
    cr_assert_eq(disk->sync_directory(disk, "."), 0);
    return file;
}

/* A bit for each sector that has the second write in it. */
static unsigned new_sectors_after(struct sim_disk *before, enum sim_crash kind)
{
    struct sim_disk *after = sim_disk_crash(before, kind);
    unsigned sectors = 0;
    for (unsigned i = 0; i < SECTORS; i++) {
        uint8_t byte = 0;
        sim_file_read(sim_disk_file(after, "f"), &byte, 1, (uint64_t)i * SIM_SECTOR);
        cr_assert(byte == 'a' || byte == 'b');
        sectors |= (unsigned)(byte == 'b') << i;
    }
    sim_disk_destroy(after);
    return sectors;
}

Test(sim_disk, a_power_cut_loses_reorders_and_tears_only_what_is_unsynced)
{
    int file = create_durably("f");
    write_two_blocks(file, 'b', 0);
    bool lost = false, kept = false, reordered = false, torn = false;
    for (unsigned i = 0; i < CUTS; i++) {
        unsigned sectors = new_sectors_after(sim, SIM_POWER_CUT);
        lost |= sectors == 0;
        kept |= sectors == 0xFFFF;
        reordered |= sectors == 0xFF00;
        torn |= (sectors & 0xFF) != 0 && (sectors & 0xFF) != 0xFF;
    }
    cr_assert(lost && kept && reordered && torn);
    disk->sync(disk, file);
    for (unsigned i = 0; i < CUTS; i++)
        cr_assert_eq(new_sectors_after(sim, SIM_POWER_CUT), 0xFFFF);
}

Test(sim_disk, a_kill_loses_nothing_and_syncs_nothing)
{
    write_two_blocks(create_durably("f"), 'b', 0);
    struct sim_disk *after = sim_disk_crash(sim, SIM_KILL);
    bool lost = false;
    for (unsigned i = 0; i < CUTS; i++) {
        cr_assert_eq(new_sectors_after(after, SIM_KILL), 0xFFFF);
        lost |= new_sectors_after(after, SIM_POWER_CUT) == 0;
    }
    cr_assert(lost);
    sim_disk_destroy(after);
}

Test(sim_disk, changes_of_names_are_lost_one_by_one)
{
    create_durably("old");
    disk->remove(disk, "old");
    disk->sync(disk, disk->open(disk, "new", DISK_CREATE));
    unsigned outcomes = 0;
    for (unsigned i = 0; i < CUTS; i++) {
        struct sim_disk *after = sim_disk_crash(sim, SIM_POWER_CUT);
        outcomes |= 1U << (2 * sim_disk_count(after, "old") + sim_disk_count(after, "new"));
        sim_disk_destroy(after);
    }
    cr_assert_eq(outcomes, 0xF);
}

Test(sim_disk, nothing_counts_after_the_fuse_has_blown)
{
    int file = create_durably("f");
    sim_disk_set_fuse(sim, 1, SIM_KILL);
    write_two_blocks(file, 'b', 0);
    disk->sync(disk, file);
    cr_assert_eq(new_sectors_after(sim, SIM_KILL), 0);
}

Test(sim_disk, a_full_disk_takes_what_fits_and_still_overwrites)
{
    int file = create_durably("f");
    sim->capacity = 3 * SIM_BLOCK;
    cr_assert_eq(write_two_blocks(file, 'b', 2 * SIM_BLOCK), -ENOSPC);
    cr_assert_eq(disk->size(disk, file), 3 * SIM_BLOCK);
    cr_assert_eq(write_two_blocks(file, 'c', 0), 0);
}
