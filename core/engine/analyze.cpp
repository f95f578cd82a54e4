#include "engine/gates.hpp"
#include "engine/proof.hpp"
#include "engine/store.hpp"
#include "scan/scan.hpp"
#include "verify/manifest.hpp"

namespace lens::core {
namespace {

// Nothing can be held against a base whose list of tensors is in doubt.
Checkpoint open_base(Run& run) {
  Checkpoint base = run.open(*run.options.base, Run::Purpose::base);
  if (!base.failures.empty()) throw Error(base.failures.front());
  for (const Finding& finding : base.findings) {
    const Rule* rule = run.config.find_rule(finding.rule);
    if (rule != nullptr && rule->severity != Severity::error && !rule->means_loss) continue;
    throw unsupported(
        fmt::format("{} is damaged ({}). `lens analyze --headers-only` on it says where.", base.target, finding.rule));
  }
  return base;
}

// Whether it succeeded. Otherwise the report says why not.
bool attempt(Report& report, std::string_view subject, const std::function<void()>& step) {
  try {
    step();
    return true;
  } catch (const Refusal&) {
    throw;
  } catch (const Error& error) {
    throw_if_cancelled();
    report.failures.emplace_back(error.status(), std::string(subject) + error.what());
    return false;
  }
}

// One bar for a whole store. While it lives, the passes over one checkpoint move that on by the checkpoint's size.
class ShareOfProgress {
 public:
  ShareOfProgress(Progress& whole, std::uint64_t bytes) : whole_(whole), bytes_(bytes), monitor_(current_monitor()) {
    monitor_.progress = [this](std::uint64_t done, std::uint64_t /*total*/) { advance_to(done); };
    scope_.emplace(monitor_);
  }
  ShareOfProgress(const ShareOfProgress&) = delete;
  ShareOfProgress& operator=(const ShareOfProgress&) = delete;
  ~ShareOfProgress() { advance_to(bytes_); }

 private:
  void advance_to(std::uint64_t done) {
    done = std::clamp(done, done_, bytes_);
    whole_.advance(done - done_);
    done_ = done;
  }

  Progress& whole_;
  std::uint64_t bytes_;
  std::uint64_t done_ = 0;
  Monitor monitor_;
  std::optional<MonitorScope> scope_;
};

class Analysis {
 public:
  Analysis(Run& run, Report& report) : run_(run), report_(report) {}

  void run() {
    const RunOptions& options = run_.options;
    if (options.manifest) manifest_.emplace(*options.manifest, report_.tensor_metrics);
    if (options.base && !attempt(report_, "--base: ", [&] { base_ = open_base(run_); })) return;
    run_.judge.expect_analysis();
    if (options.is_recursive) {
      check_store();
    } else {
      for (const std::string& target : run_.targets()) attempt(report_, "", [&] { check(run_.open(target)); });
    }
    check_gates(report_, run_.judge, options.selection);
    for (auto& [position, proof] : to_seal_) {
      Checkpoint& checkpoint = report_.checkpoints[position];
      if (report_.status(checkpoint) == Status::pass) proof.write_seal(checkpoint);
    }
  }

 private:
  void check(Checkpoint checkpoint) {
    const RunOptions& options = run_.options;
    checkpoint.base = base_ ? &*base_ : nullptr;
    settle_selection(checkpoint, options.selection, options.workers);
    Proof proof(checkpoint, run_);
    checkpoint.keeps_hashes = options.reports_hashes || manifest_ || options.seals || proof.is_sealed();
    (options.headers_only ? scan_headers : scan)(checkpoint, run_.analyzers, run_.workers());
    if (manifest_) manifest_->verify(checkpoint, options.selection);
    proof.verify(checkpoint, !options.headers_only);
    run_.judge.judge(checkpoint);
    // Closing frees memory for the next checkpoint, and takes a while where there are many tensors.
    const bool has_next = options.is_recursive || report_.checkpoints.size() + 1 < run_.targets().size();
    if (!has_next)
      checkpoint.remains = std::make_shared<decltype(OpenFiles::storages)>(std::move(checkpoint.open->storages));
    checkpoint.close();
    if (options.seals) to_seal_.emplace(report_.checkpoints.size(), std::move(proof));
    report_.checkpoints.push_back(std::move(checkpoint));
  }

  void check_store() {
    report_.is_recursive = true;
    Store store(run_);
    Progress progress(store.size_bytes());
    for (const Store::Candidate& candidate : store.candidates()) {
      if (store.is_covered(candidate)) continue;
      if (store.is_unread_alternative(candidate)) {
        ++report_.unread_alternatives;
      } else if (!attempt(report_, "", [&] { check_candidate(candidate, store, progress); })) {
        Checkpoint& found = report_.checkpoints.emplace_back();
        found.target = candidate.name;
        found.format = "unknown";
        found.is_unopened = true;
        found.failures = std::exchange(report_.failures, {});
      }
    }
    if (!report_.checkpoints.empty()) return;
    report_.failures.push_back(not_found(
        "no checkpoint was found below the targets. Check them; hidden folders are left out, unless they are named."));
  }

  void check_candidate(const Store::Candidate& candidate, Store& store, Progress& progress) {
    if (candidate.failure) throw *candidate.failure;
    Checkpoint checkpoint;
    try {
      checkpoint = run_.open(candidate.address);
    } catch (const Refusal&) {
      throw;
    } catch (const Error& error) {
      // Its files may have an equal claim. They come next, and each shows what is wrong with it.
      if (error.status() == LENS_UNSUPPORTED && candidate.has_loose_files) return;
      throw;
    }
    store.add_parts(checkpoint);
    const ShareOfProgress share(progress, checkpoint.size_bytes());
    // A pickle of results or settings is no checkpoint, and nobody said that it was.
    const bool is_other_data = !candidate.is_named && !candidate.is_folder && checkpoint.failures.empty() &&
                               checkpoint.findings.size() == 1 && checkpoint.findings[0].rule == rule_id::no_tensors &&
                               run_.registry.file_types().is(candidate.name, LENS_TYPE_ARRAYS);
    if (!is_other_data) check(std::move(checkpoint));
  }

  Run& run_;
  Report& report_;
  std::optional<Manifest> manifest_;
  std::optional<Checkpoint> base_;
  std::map<std::size_t, Proof> to_seal_;  // by their checkpoints' places in the report
};

}  // namespace

void analyze(Run& run, Report& report) {
  if (run.targets().empty())
    throw usage_error("there is nothing to analyze. Name a checkpoint, or list it under 'inputs' in the config.");
  if (run.options.is_for_manifest && (run.targets().size() > 1 || run.options.is_recursive))
    throw usage_error("a manifest describes one checkpoint. Name only one, or give each its own with --seal.");
  Analysis(run, report).run();
}

}  // namespace lens::core
