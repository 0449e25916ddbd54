// churn: for each byte of input, drops a class and loads another of the same shape. Each looks 300
// times for a file named after it.
import java.nio.charset.StandardCharsets;
import java.util.function.Consumer;

class Churn extends ClassLoader {
    public static class made0000 implements Consumer<String> {
        public void accept(String path) {
            new java.io.File(path).exists();
        }
    }

    @SuppressWarnings("unchecked")
    public static void main(String[] args) throws Exception {
        byte[] model = Churn.class.getResourceAsStream("Churn$made0000.class").readAllBytes();
        for (int i = 0; System.in.read() >= 0; i++) {
            System.gc();
            String name = "made" + (1000 + i);
            String text = new String(model, StandardCharsets.ISO_8859_1).replace("made0000", name);
            byte[] bytes = text.getBytes(StandardCharsets.ISO_8859_1);
            Object made = new Churn().defineClass(null, bytes, 0, bytes.length).getConstructor().newInstance();
            for (int call = 0; call < 300; call++) ((Consumer<String>) made).accept("/" + name);
        }
    }
}
