#pragma once

#include "config/config.hpp"
#include "model/report.hpp"
#include "report/screen.hpp"

namespace lens::core {

Row row_of(const lens_span* spans, std::size_t count);

// A command plugin's own state. Once it has run, it writes its part of the report.
class CommandInstance final : public Body {
 public:
  // Shows it its sections of the config, which must outlive it.
  CommandInstance(const CommandOffer& offer, const Config& config);

  void run(const lens_session* session) { offer_.plugin->call(offer_.table.run, state_.get(), session); }

  [[nodiscard]] std::string verdict() const override;
  [[nodiscard]] std::string answer() const override;
  void write_text(Screen& screen) const override;
  void write_json(JsonWriter& json) const override;
  void write_csv(Output& out) const override;

 private:
  const CommandOffer& offer_;
  std::vector<Section> sections_;  // for a command that takes several
  Owned state_;
};

}  // namespace lens::core
