# chain SECONDS THREADS: each thread spends three quarters of its time under hot, and a quarter
# under cold. Between the two, it looks for a file. At the end it prints how many rounds were done.

def spin(count)
  x = i = 0
  x = (x * 31 + (i += 1)) & 0xffff while i < count
  x
end

def hot
  spin(30_000)
end

def cold
  spin(10_000)
end

def look
  File.exist?("/no-such-file")
end

def middle
  hot
  look
  cold
end

def outer
  middle
end

def main(start)
  finish = start.pop
  done = 0
  while Time.now < finish
    outer
    done += 1
  end
  done
end

start = Queue.new
others = Array.new(ARGV[1].to_i - 1) { Thread.new { main(start) } }
finish = Time.now + ARGV[0].to_f
ARGV[1].to_i.times { start << finish }
$stdout.sync = true
puts "ready"
puts main(start) + others.sum(&:value)
