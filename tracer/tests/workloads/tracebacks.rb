# Calls chdir("/mark/LABEL") from many kinds of place, and prints Ruby's own backtrace for each:
# the label and the frames, with bars between. It starts when it has read a line.

# A backtrace also lists methods that are written in C, each with the line that called it.
NATIVE = /\A(sort_by|each|times|map|new|eval|fork|resume|synchronize|full_message)\z/

def report(label)
  places = caller_locations(1).reject { |place| place.base_label.match?(NATIVE) }
  frames = places.map { |place| "#{place.label.sub(/\S+[#.]/, "")}@#{place.path}:#{place.lineno}" }
  $stdout.syswrite([label, *frames].join("|") + "\n")
  "/mark/#{label}"
end

def mark(label)
  Dir.chdir(report(label))
rescue SystemCallError
  0
end

class Shop
  def initialize
    mark("constructor")
  end

  def a_method_whose_name_is_too_long_to_be_embedded_in_its_string
    yield
  end
end

def größe_测试
  mark("unicode")
end

def descend(depth)
  depth.zero? ? mark("deep") : descend(depth - 1)
end

$stdout.syswrite("ready\n")
$stdin.gets
shop = Shop.new
100.times { shop.a_method_whose_name_is_too_long_to_be_embedded_in_its_string { mark("block") } }
[1].sort_by { mark("callback") }
Fiber.new { mark("fiber") }.resume
größe_测试
descend(400)
eval("x = ''.size\n\n" * 3000 + "mark('long')", binding, "/long.rb")
50.times do |number|
  eval("mark('made#{number}')", binding, "/made#{number}.rb")
  GC.start if number % 10 == 0
end
20.times.map { |number| Thread.new { mark("thread#{number}") } }.each(&:join)
Process.wait(fork { exit!(mark("forked")) })
