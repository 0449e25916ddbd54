# A Rack application whose template calls back into Ruby, which calls chdir("/mark/price").
require "erb"

def price
  Dir.chdir("/mark/price")
rescue SystemCallError
  42
end

def index
  ERB.new("costs <%= price %>").result(binding)
end

use Rack::ContentLength
run ->(_request) { [200, {}, [index]] }
