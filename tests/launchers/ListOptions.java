import java.beans.Introspector;
import java.lang.reflect.Method;
import org.apache.beam.sdk.options.PipelineOptionsFactory;

/** Prints every option that Beam would accept with this class path. */
public class ListOptions {
  public static void main(String[] arguments) {
    for (Class<?> options : PipelineOptionsFactory.getRegisteredOptions()) {
      for (Method method : options.getMethods()) {
        if (method.getName().startsWith("set")) {
          System.out.println(Introspector.decapitalize(method.getName().substring(3)));
        }
      }
    }
  }
}
