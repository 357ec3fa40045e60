#include "core/src/parsers/netcdf3.h"

#include "core/src/kernels/checksum.h"

namespace sds {
namespace {

constexpr uint32_t kNetcdf3Format = 1;
constexpr uint64_t kHeaderReadBytes = 8 << 10;  // as libnetcdf reads

uint64_t padded(uint64_t bytes) { return ceil_div(bytes, 4) * 4; }

// Takes the header's fields, one after another.
class Netcdf3Header {
 public:
  Netcdf3Header(const Storage& storage, uint64_t size) : storage_(storage), size_(size) {}

  std::string_view take(uint64_t bytes) {
    skip(bytes);
    if (at_ > start_ + buffer_.size()) {
      start_ = at_ - bytes;
      buffer_.resize(std::min(size_ - start_, std::max(bytes, kHeaderReadBytes)));
      storage_.read(start_, reinterpret_cast<std::byte*>(buffer_.data()), buffer_.size());
    }
    return std::string_view(buffer_).substr(at_ - bytes - start_, bytes);
  }
  uint64_t number(size_t bytes) {
    Bytes field = std::as_bytes(std::span(take(bytes)));
    return take_big_endian(field, bytes);
  }
  // Of things that each take a byte at the least.
  uint64_t count() {
    const uint64_t found = number(count_bytes);
    return require_format(found <= size_), found;
  }
  // A list begins with a tag.
  uint64_t items() { return skip(4), count(); }
  std::string name() {
    const uint64_t bytes = count();
    return std::string(take(padded(bytes)).substr(0, bytes));
  }
  std::string_view type() {
    const uint64_t index = number(4) - 1;
    return require_format(index < std::size(kNetcdf3Types)), kNetcdf3Types[index];
  }
  void skip_attributes() {
    for (uint64_t left = items(); left > 0; --left) {
      skip(padded(count()));
      const uint64_t element_bytes = type()[3] - '0';
      skip(padded(element_bytes * count()));
    }
  }

  size_t count_bytes = 4;

 private:
  void skip(uint64_t bytes) {
    require_format(bytes <= size_ - at_);
    at_ += bytes;
  }

  const Storage& storage_;
  const uint64_t size_;
  uint64_t at_ = 0;
  uint64_t start_ = 0;  // of the buffer
  std::string buffer_;
};

std::optional<std::vector<Dataset>> list_netcdf3(const Storage& storage, const Source& source) {
  if (source.size < 3 || Netcdf3Header(storage, 3).take(3) != "CDF") return std::nullopt;
  const Netcdf3Variables variables(storage, source);
  std::vector<Dataset> listed;
  for (size_t number = 0; number < variables.size(); ++number) {
    if (const std::optional<Dataset> variable = variables.describe(number)) listed.push_back(*variable);
  }
  return listed;
}

struct RecordIndex final : ChunkIndex {
  explicit RecordIndex(const StoredArray& array) : array(array) {}

  std::vector<ChunkPlace> find(const Storage& /*storage*/, std::span<const uint64_t> chunks) const override {
    std::vector<ChunkPlace> places;
    for (const uint64_t record : chunks) {
      require_format(1.0 * record * array.chunk_stride + array.address + array.chunk_bytes() <=
                     array.source.size);
      places.push_back({array.address + record * array.chunk_stride, array.chunk_bytes()});
    }
    return places;
  }
  uint64_t encoding(const Storage& /*storage*/) const override {
    return checksum(array.dtype.data(), array.dtype.size(), array.signature()) | 1;
  }

  const StoredArray& array;
};

std::unique_ptr<const ChunkIndex> open_records(const Storage& /*storage*/, const StoredArray& array,
                                               bool /*may_keep*/) {
  return std::make_unique<RecordIndex>(array);
}

const Registered<Parser> kNetcdf3Parser({kNetcdf3Format, open_records, list_netcdf3});

}  // namespace

Netcdf3Variables::Netcdf3Variables(const Storage& storage, const Source& source) : source_(source) {
  Netcdf3Header header(storage, source.size);
  require_format(header.take(3) == "CDF");
  const uint64_t version = header.number(1);
  require_format(version == 1 || version == 2 || version == 5);
  header.count_bytes = version == 5 ? 8 : 4;
  records_ = header.number(header.count_bytes);
  std::vector<uint64_t> sides;
  for (uint64_t left = header.items(); left > 0; --left) {
    header.name();
    sides.push_back(header.number(header.count_bytes));
  }
  header.skip_attributes();

  std::vector<uint64_t> in_record;
  for (uint64_t left = header.items(); left > 0; --left) {
    Variable& variable = variables_.emplace_back(Variable{header.name()});
    double chunk_bytes = 1;
    for (uint64_t axis = 0, rank = header.count(); axis < rank; ++axis) {
      const uint64_t dimension = header.count();
      require_format(dimension < sides.size() && (axis == 0 || sides[dimension] > 0));
      chunk_bytes *= std::max<uint64_t>(1, variable.sides.emplace_back(sides[dimension]));
    }
    header.skip_attributes();
    variable.dtype = header.type();
    header.number(header.count_bytes);  // its size, which may have overflowed
    variable.address = header.number(version == 1 ? 4 : 8);
    chunk_bytes *= variable.dtype[3] - '0';
    require_format(chunk_bytes < 0x1p53);
    if (!variable.sides.empty() && variable.sides[0] == 0) in_record.push_back(chunk_bytes);
  }
  for (const uint64_t bytes : in_record)
    require_format((record_bytes_ += in_record.size() == 1 ? bytes : padded(bytes)) < kMaxDatasetBytes);
}

std::optional<Dataset> Netcdf3Variables::describe(size_t number) const {
  const auto& [name, sides, dtype, address] = variables_.at(number);
  const bool has_records = !sides.empty() && sides[0] == 0;
  if (sides.size() > kMaxRank || (has_records && records_ == 0)) return std::nullopt;
  Dataset variable{{.source = source_, .format = kNetcdf3Format, .address = address, .name = "/" + name}};
  for (const uint64_t side : sides) variable.shape.push_back(std::max<uint64_t>(1, side));
  if (sides.empty()) variable.shape.push_back(1);
  if (has_records) variable.chunk = variable.shape, variable.shape[0] = records_;
  variable.max_shape = variable.shape;
  variable.dtype = dtype;
  variable.element_bytes = dtype[3] - '0';
  variable.stored_bytes = product(variable.shape) * variable.element_bytes;
  variable.chunk_stride = record_bytes_;
  const double before_last = has_records ? (records_ - 1.0) * record_bytes_ : 0;
  if (before_last + address + variable.chunk_bytes() > source_.size) return std::nullopt;
  return variable;
}

}  // namespace sds
