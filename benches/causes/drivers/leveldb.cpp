// Writes, deletes, compacts and reopens a database in memory, and compares it with a map.
#include <cassert>
#include <map>
#include <memory>
#include <string>

#include "helpers/memenv/memenv.h"
#include "leveldb/cache.h"
#include "leveldb/db.h"
#include "leveldb/env.h"
#include "leveldb/filter_policy.h"
#include "leveldb/write_batch.h"

using namespace leveldb;
using Model = std::map<std::string, std::string>;

static std::string key(int n) { return "harbour/" + std::to_string(n * 37 % 101); }

static void change(DB& db, Model& model, int round) {
    WriteBatch batch;
    for (int n = round * 15; n < round * 15 + 30; n++) {
        if (n % 7 == round) {
            batch.Delete(key(n));
            model.erase(key(n));
        } else {
            batch.Put(key(n), model[key(n)] = std::string(n == 50 ? 33000 : n * 5 % 300, 'a' + round));
        }
        if (n % 5 == 4) {
            assert(db.Write(WriteOptions(), &batch).ok());
            batch.Clear();
        }
    }
}

static void compare(DB& db, const Model& model, const Snapshot* snapshot) {
    ReadOptions options;
    options.snapshot = snapshot;
    for (int n = 0; n < 101; n += 9) {
        std::string value;
        Status status = db.Get(options, key(n), &value);
        assert(model.count(key(n)) ? status.ok() && value == model.at(key(n)) : status.IsNotFound());
    }
    std::unique_ptr<Iterator> it(db.NewIterator(options));
    it->SeekToFirst();
    for (const auto& entry : model) {
        assert(it->key() == entry.first && it->value() == entry.second);
        it->Next();
    }
    assert(!it->Valid());
    it->Seek("harbour/3");
    for (auto entry = model.lower_bound("harbour/3"); entry != model.begin(); it->Prev()) {
        assert(it->key() == entry->first);
        --entry;
    }
    it->SeekToLast();
    assert(it->key() == model.rbegin()->first);
}

int main() {
    std::unique_ptr<Env> env(NewMemEnv(Env::Default()));
    std::unique_ptr<Cache> cache(NewLRUCache(6000));
    std::unique_ptr<const FilterPolicy> filter(NewBloomFilterPolicy(10));
    Options options;
    options.env = env.get();
    options.block_cache = cache.get();
    options.filter_policy = filter.get();
    options.block_size = 1024;
    options.block_restart_interval = 4;
    options.create_if_missing = true;
    Model model;
    for (int round = 0; round < 3; round++) {
        DB* opened;
        assert(DB::Open(options, "/db", &opened).ok());
        std::unique_ptr<DB> db(opened);
        change(*db, model, round);
        const Snapshot* snapshot = db->GetSnapshot();
        Model earlier = model;
        change(*db, model, round + 2);
        if (round == 1) db->CompactRange(nullptr, nullptr);
        compare(*db, round == 1 ? earlier : model, round == 1 ? snapshot : nullptr);
        db->ReleaseSnapshot(snapshot);
        std::string tables;
        Range all("a", "z");
        uint64_t size;
        db->GetApproximateSizes(&all, 1, &size);
        assert(db->GetProperty("leveldb.sstables", &tables) && (size > 0) == (round > 0));
    }
    assert(DestroyDB("/db", options).ok());
}
